# Looks for the CUDA toolkit and cuDNN, and sets FERRY_HAS_CUDA.
set(FERRY_CUDA AUTO CACHE STRING "Build the CUDA back end: ON, OFF, or AUTO for when it can be")
set(CUDNN_ROOT "$ENV{CUDNN_ROOT}" CACHE PATH "The folder with cuDNN's include and lib")
set(FERRY_HAS_CUDA OFF)
if(NOT FERRY_CUDA)
  return()
endif()

macro(ferry_without_cuda reason)
  if(NOT FERRY_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "FERRY_CUDA is on, but ${reason}")
  endif()
  message(STATUS "Building without CUDA: ${reason}")
  return()
endmacro()

include(CheckLanguage)
check_language(CUDA)
if(NOT CMAKE_CUDA_COMPILER)
  unset(CMAKE_CUDA_COMPILER CACHE)  # so that the next run looks again
  ferry_without_cuda("there is no working nvcc; if it refuses this GCC, name an older one in CUDAHOSTCXX")
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  # Machine code for both, and PTX from which later GPUs make their own.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
endif()
enable_language(CUDA)
find_package(CUDAToolkit 13 QUIET)
if(NOT CUDAToolkit_FOUND)
  ferry_without_cuda("the toolkit is older than CUDA 13")
endif()

# Where pip has put NVIDIA's libraries, as it does for PyTorch.
execute_process(COMMAND python3 -c "import nvidia; print(*nvidia.__path__, sep=';')"
                OUTPUT_VARIABLE wheels OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)

# A toolkit may be just the compiler and the runtime.
list(TRANSFORM wheels APPEND /cu13 OUTPUT_VARIABLE wheel)
find_path(CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} ${wheel} PATH_SUFFIXES include)
find_library(CUBLAS_LIBRARY NAMES cublas libcublas.so.13 NAMES_PER_DIR
             HINTS ${CUDAToolkit_LIBRARY_ROOT} ${wheel} PATH_SUFFIXES lib lib64)
if(NOT CUBLAS_INCLUDE_DIR OR NOT CUBLAS_LIBRARY)
  ferry_without_cuda("cuBLAS was not found; add it to the toolkit, or pip install nvidia-cublas")
endif()

# A root that was given is the only place to look. Otherwise Python's wheel comes before the system.
if(CUDNN_ROOT)
  set(places PATHS ${CUDNN_ROOT} NO_DEFAULT_PATH)
else()
  list(TRANSFORM wheels APPEND /cudnn OUTPUT_VARIABLE wheel)
  set(places HINTS ${wheel} ${CUDAToolkit_BIN_DIR}/..)
endif()
if(NOT CUDNN_ROOT STREQUAL "${FERRY_SEARCHED_CUDNN_ROOT}")
  unset(CUDNN_INCLUDE_DIR CACHE)
  unset(CUDNN_LIBRARY CACHE)
  set(FERRY_SEARCHED_CUDNN_ROOT "${CUDNN_ROOT}" CACHE INTERNAL "")
endif()
find_path(CUDNN_INCLUDE_DIR cudnn.h ${places} PATH_SUFFIXES include)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 NAMES_PER_DIR ${places} PATH_SUFFIXES lib lib64)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  ferry_without_cuda("cuDNN was not found; set CUDNN_ROOT, or pip install nvidia-cudnn-cu13")
endif()
file(GLOB version_header ${CUDNN_INCLUDE_DIR}/cudnn_version*.h)
list(GET version_header 0 version_header)
file(STRINGS ${version_header} is_version_9 REGEX "define CUDNN_MAJOR 9")
if(NOT is_version_9)
  ferry_without_cuda("the cuDNN in ${CUDNN_INCLUDE_DIR} is not version 9")
endif()
set(FERRY_HAS_CUDA ON)
