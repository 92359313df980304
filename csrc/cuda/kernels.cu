// The library's C interface. It takes pointers and a stream, so it does not depend on torch's ABI.
#include <cstring>

#include "distances.h"
#include "hessian.h"
#include "rbf.h"

namespace auditkit::cuda {

// `arguments` holds the kernel's members in order, eight bytes each.
template <class Kernel>
const char* unpack_and_launch(const char* arguments, Index size, Index blocks, int device,
                              void* stream) {
  if (size != sizeof(Kernel)) return "the arguments do not fit the kernel";
  if (blocks > INT32_MAX) return "the grid is too large";
  Kernel kernel;
  std::memcpy(&kernel, arguments, sizeof kernel);
  return launch(kernel, blocks, device, stream);
}

#define AUDITKIT_VISIBLE __attribute__((visibility("default")))
#define AUDITKIT_EXPORT_AS(name, Kernel)                                                         \
  AUDITKIT_VISIBLE const char* name(const char* arguments, Index size, Index blocks, int device, \
                                    void* stream) {                                              \
    return unpack_and_launch<Kernel>(arguments, size, blocks, device, stream);                   \
  }
#define AUDITKIT_EXPORT(name, Kernel)               \
  AUDITKIT_EXPORT_AS(name##_float32, Kernel<float>) \
  AUDITKIT_EXPORT_AS(name##_float64, Kernel<double>)

extern "C" {
AUDITKIT_VISIBLE int tile_rows() { return kRows; }
AUDITKIT_VISIBLE int tile_columns() { return kColumns; }
AUDITKIT_EXPORT(min_distances, MinDistances)
AUDITKIT_EXPORT(patch_gradients, PatchGradients)
AUDITKIT_EXPORT(prototype_gradients, PrototypeGradients)
AUDITKIT_EXPORT(rbf_sums, RbfSums)
AUDITKIT_EXPORT(head_hvp, HeadHvp)
}

}  // namespace auditkit::cuda
