cmake_minimum_required(VERSION 3.25)
project(diemux VERSION 0.2.0 LANGUAGES C CXX)

option(DIEMUX_TESTS "Build the tests" OFF)
option(DIEMUX_WERROR "Treat compiler warnings as errors" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
# No NDEBUG: assertions stay on in releases.
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_C_FLAGS_RELEASE -O2)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Baseline x86-64, because the rig has no AVX. Contraction is off so that the CPU paths chosen at
# run time round alike.
add_compile_options(-march=x86-64 -ffp-contract=off)

include(scripts/cmake/targets.cmake)

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt REQUIRED)
find_package(spdlog REQUIRED)
find_package(nlohmann_json REQUIRED)

foreach(layer barswap kernels model daemon)
  diemux_add_folders(${layer})
endforeach()
add_subdirectory(daemon/cli)
include(scripts/packaging/install.cmake)

if(DIEMUX_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
