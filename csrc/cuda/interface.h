// The library's C interface. It takes pointers and a stream, so it does not depend on torch's ABI.
#pragma once

#include <string>

#include "job.h"

namespace auditkit::cuda {

// Eight bytes a member, as Python packs them.
template <class Call>
struct Request {
  Index device;
  void* stream;
  char* scratch;
  Index capacity;
  Call call;
};

inline thread_local std::string failure;

// Gives the bytes of scratch memory that the call needs, and has run it if it had them. On failure
// it gives −1.
template <class Call>
Index serve(const char* packed, Index size) {
  try {
    Request<Call> request;
    if (size != sizeof request) throw std::runtime_error("the arguments do not fit the kernel");
    std::memcpy(&request, packed, sizeof request);
    Job job(request.device, request.stream, request.scratch, request.capacity);
    request.call(job);
    return job.used();
  } catch (const std::exception& error) {
    failure = error.what();
    return -1;
  }
}

#define AUDITKIT_VISIBLE extern "C" __attribute__((visibility("default")))
#define AUDITKIT_EXPORT(name, Call) \
  AUDITKIT_VISIBLE Index name(const char* packed, int size) { return serve<Call>(packed, size); }

AUDITKIT_VISIBLE const char* last_failure() { return failure.c_str(); }

}  // namespace auditkit::cuda
