cmake_minimum_required(VERSION 3.18)
project(auditkit LANGUAGES CXX)

option(AUDITKIT_SANITIZE "Build the kernels with AddressSanitizer" OFF)
set(AUDITKIT_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if nvcc can")
set(AUDITKIT_CUDA_TARGETS -gencode=arch=compute_90a,code=sm_90a
    -gencode=arch=compute_80,code=compute_80 -gencode=arch=compute_75,code=compute_75 CACHE STRING
    "nvcc options: machine code for Hopper, and PTX that the driver compiles for other GPUs")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
add_compile_options(-Wall -Wextra)
if(AUDITKIT_SANITIZE)
  add_compile_definitions(AUDITKIT_SANITIZE)
  add_compile_options(-fsanitize=address -fno-omit-frame-pointer -g1)
  add_link_options(-fsanitize=address)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
find_package(Threads REQUIRED)

# NO_EXTRAS turns off link-time optimisation, which could mix the instruction sets.
pybind11_add_module(_cpu NO_EXTRAS csrc/bindings.cpp)
target_link_libraries(_cpu PRIVATE Threads::Threads)
install(TARGETS _cpu LIBRARY DESTINATION auditkit/kernels)

function(add_backend name source)
  add_library(${name} OBJECT csrc/cpu/${source})
  target_compile_definitions(${name} PRIVATE AUDITKIT_TARGET=${name})
  target_compile_options(${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_compile_definitions(_cpu PRIVATE AUDITKIT_HAS_${name})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

# The linker keeps the first copy of a standard-library template, so the plainest build goes first.
add_backend(portable backend.cpp)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_backend(avx2 backend.cpp -mavx2 -mfma)
  set(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma)
  add_backend(avx512 backend.cpp ${avx512})
  add_backend(vnni vnni.cpp ${avx512} -mavx512cd -mavx512vnni)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_backend(neon backend.cpp -DAUDITKIT_NEON)
endif()

# nvcc is called directly, and not as a CMake language, so that its failure need not end the build.
if(NOT AUDITKIT_CUDA STREQUAL "OFF")
  find_program(AUDITKIT_NVCC nvcc HINTS ENV CUDA_HOME /usr/local/cuda PATH_SUFFIXES bin)
  if(AUDITKIT_NVCC)
    set(library ${CMAKE_BINARY_DIR}/libauditkit_cuda.so)
    file(GLOB cuda_sources CONFIGURE_DEPENDS csrc/cuda/*)
    if(AUDITKIT_CUDA STREQUAL "AUTO")
      set(or_carry_on || ${CMAKE_COMMAND} -E echo "warning: building without the CUDA kernels")
    endif()
    add_custom_command(
      OUTPUT ${library}
      COMMAND ${CMAKE_COMMAND} -E rm -f ${library}
      COMMAND ${AUDITKIT_NVCC} -std=c++17 -O2 -shared -Xcompiler=-fPIC,-fvisibility=hidden
              ${AUDITKIT_CUDA_TARGETS} ${CMAKE_SOURCE_DIR}/csrc/cuda/kernels.cu -o ${library}
              ${or_carry_on}
      DEPENDS ${cuda_sources}
      VERBATIM)
    add_custom_target(cuda ALL DEPENDS ${library})
    install(FILES ${library} DESTINATION auditkit/kernels OPTIONAL)
  elseif(NOT AUDITKIT_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "AUDITKIT_CUDA is ${AUDITKIT_CUDA}, but nvcc was not found")
  endif()
endif()
