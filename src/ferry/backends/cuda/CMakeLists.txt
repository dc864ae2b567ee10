# All of the back end that an ordinary compiler can build. Whoever links it supplies the libraries.
add_library(ferry_cuda_host STATIC blas.cpp context.cpp rnn.cpp rnn_call.cpp status.cpp)
target_include_directories(ferry_cuda_host SYSTEM PUBLIC ${CUDNN_INCLUDE_DIR}
                           ${CUDAToolkit_INCLUDE_DIRS} ${CUBLAS_INCLUDE_DIR})
target_link_libraries(ferry_cuda_host PUBLIC ferry_arrays)
set_target_properties(ferry_cuda_host PROPERTIES POSITION_INDEPENDENT_CODE ON)
ferry_warnings(ferry_cuda_host)

ferry_plugin(ferry_cuda launcher.cu)
target_link_libraries(ferry_cuda PRIVATE ferry_cuda_host ${CUBLAS_LIBRARY} ${CUDNN_LIBRARY})
# nvcc has C++23 only from 13.3 on, so all that launcher.cu includes keeps to C++20.
set_target_properties(ferry_cuda PROPERTIES CUDA_STANDARD 20)
target_compile_options(ferry_cuda PRIVATE --expt-relaxed-constexpr --threads=0
                       -Xcompiler=-Wall,-Wextra $<$<BOOL:${FERRY_WERROR}>:-Werror=all-warnings>)
