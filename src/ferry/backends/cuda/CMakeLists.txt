# All of the back end that an ordinary compiler can build. Whoever links it supplies the libraries.
add_library(ferry_cuda_host STATIC blas.cpp context.cpp rnn.cpp rnn_call.cpp status.cpp)
target_include_directories(ferry_cuda_host SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR}
                           ${CUDAToolkit_INCLUDE_DIRS} ${CUBLAS_INCLUDE_DIR})
target_link_libraries(ferry_cuda_host PUBLIC ferry_arrays)
set_target_properties(ferry_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
ferry_warnings(ferry_cuda_host)

# A plug-in has its own copy of what it needs from ferry, and keeps that to itself.
function(ferry_plugin target)
  add_library(${target} MODULE ${ARGN})
  target_link_libraries(${target} PRIVATE ferry_cuda_host)
  target_link_options(${target} PRIVATE LINKER:--no-undefined
                      LINKER:--version-script=${CMAKE_CURRENT_FUNCTION_LIST_DIR}/plugin.map)
endfunction()

ferry_plugin(ferry_cuda launcher.cu)
target_link_libraries(ferry_cuda PRIVATE ${CUBLAS_LIBRARY} ${CUDNN_LIBRARY})
target_compile_options(ferry_cuda PRIVATE -std=c++20 --expt-relaxed-constexpr --threads=0
                       -Xcompiler=-Wall,-Wextra $<$<BOOL:${FERRY_WERROR}>:-Werror=all-warnings>)
set_target_properties(ferry_cuda PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
