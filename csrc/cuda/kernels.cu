// The calls that Python can make.
#include "distances.h"
#include "distances_backward.h"
#include "hessian.h"
#include "interface.h"
#include "rbf.h"

namespace auditkit::cuda {

AUDITKIT_EXPORT(min_distances_float32, MinDistances<float>)
AUDITKIT_EXPORT(min_distances_float64, MinDistances<double>)
AUDITKIT_EXPORT(min_distances_backward_float32, MinDistancesBackward<float>)
AUDITKIT_EXPORT(min_distances_backward_float64, MinDistancesBackward<double>)
AUDITKIT_EXPORT(rbf_sums_float32, RbfSums<float>)
AUDITKIT_EXPORT(rbf_sums_float64, RbfSums<double>)
AUDITKIT_EXPORT(head_hvp_float32, HeadHvp<float>)
AUDITKIT_EXPORT(head_hvp_float64, HeadHvp<double>)

}  // namespace auditkit::cuda
