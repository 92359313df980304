cmake_minimum_required(VERSION 3.18)
project(auditkit LANGUAGES CXX)

option(AUDITKIT_SANITIZE "Build the kernels with AddressSanitizer" OFF)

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

# NO_EXTRAS turns off link-time optimisation, which could mix the instruction sets.
pybind11_add_module(_cpu NO_EXTRAS csrc/bindings.cpp)
install(TARGETS _cpu LIBRARY DESTINATION auditkit/kernels)

function(add_backend name)
  add_library(${name} OBJECT csrc/cpu/backend.cpp)
  target_compile_definitions(${name} PRIVATE AUDITKIT_TARGET=${name})
  target_compile_options(${name} PRIVATE -ffp-contract=fast ${ARGN})
  target_compile_definitions(_cpu PRIVATE AUDITKIT_HAS_${name})
  target_link_libraries(_cpu PRIVATE ${name})
endfunction()

# The linker keeps the first copy of a standard-library template, so the plainest build goes first.
add_backend(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  add_backend(avx2 -mavx2 -mfma)
  add_backend(avx512 -mavx512f -mavx512dq -mavx512vl -mfma)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_backend(neon -DAUDITKIT_NEON)
endif()
