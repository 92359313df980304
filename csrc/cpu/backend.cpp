// Compiled once for each instruction set, with AUDITKIT_TARGET as its namespace.
#include "distances.h"
#include "distances_backward.h"
#include "hessian.h"
#include "mlp.h"
#include "neighbours.h"
#include "rbf.h"
#include "tree_shap.h"

#define AUDITKIT_QUOTE(text) #text
#define AUDITKIT_NAME(target) "cpu-" AUDITKIT_QUOTE(target)

namespace auditkit::AUDITKIT_TARGET {

template <class T>
constexpr Kernels<T> kKernels{
    min_distances<T>, min_distances_backward<T>,   rbf_sums<T>, rbf_columns<T>, head_hvp<T>,
    mlp_hvp<T>,       nearest_rows<PointScorer<T>>};

const Backend backend{AUDITKIT_NAME(AUDITKIT_TARGET),
                      kKernels<float>,
                      kKernels<double>,
                      nearest_rows<CodeScorer<std::uint8_t>>,
                      nearest_rows<CodeScorer<std::uint16_t>>,
                      nearest_rows<CodeScorer<std::uint32_t>>,
                      tree_shap,
                      tree_leaves};

}  // namespace auditkit::AUDITKIT_TARGET
