ferry_test(distributed SOURCES ranks_test.cpp LIBRARIES ferry::models)
if(NOT TARGET ferry_mpi)
  return()
endif()

# All ranks are on this machine, which may have fewer cores than that. MPI never frees some memory.
set(environment OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
    OMPI_MCA_oob_tcp_if_include=lo ASAN_OPTIONS=detect_leaks=0)
if(FERRY_SANITIZE)  # whose dlopen does not search the program's run path
  list(APPEND environment FERRY_MPI_PLUGIN=$<TARGET_FILE:ferry_mpi>)
endif()

# ferry_mpi_test(NAME COMMAND ... [WITH VARIABLE=VALUE ...])
function(ferry_mpi_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "COMMAND;WITH")
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  list(APPEND environment ${arg_WITH})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${environment}" TIMEOUT 300)
endfunction()

set(program $<TARGET_FILE:test-distributed>)
ferry_mpi_test(distributed.2 COMMAND ${MPIEXEC_EXECUTABLE} -n 2 ${program})
# Through the network stack, as between machines.
ferry_mpi_test(distributed.3 COMMAND ${MPIEXEC_EXECUTABLE} -n 3 --mca btl self,tcp
                                     --mca btl_tcp_if_include lo ${program})
ferry_mpi_test(distributed.4 COMMAND ${MPIEXEC_EXECUTABLE} -n 4 ${program})
ferry_mpi_test(example-distributed.3
               COMMAND ${MPIEXEC_EXECUTABLE} -n 3 $<TARGET_FILE:example-distributed> cpu)

find_package(Python3 3.10 QUIET)
if(Python3_FOUND AND TARGET ferry_cli AND NOT FERRY_SANITIZE)
  ferry_mpi_test(distributed.train COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/train_test.py
                 WITH FERRY=$<TARGET_FILE:ferry_cli> MPIRUN=${MPIEXEC_EXECUTABLE})
endif()

if(TARGET ferry_nccl)
  ferry_module(ferry_emulated_nccl emulated_nccl.cpp
               ${PROJECT_SOURCE_DIR}/src/ferry/distributed/nccl/plugin.cpp)
  target_include_directories(ferry_emulated_nccl SYSTEM PRIVATE ${NCCL_INCLUDE_DIR}
                                                                ${CUDAToolkit_INCLUDE_DIRS})
  find_package(MPI QUIET COMPONENTS CXX)
  target_link_libraries(ferry_emulated_nccl PRIVATE MPI::MPI_CXX)
  ferry_warnings(ferry_emulated_nccl)
  ferry_mpi_test(emulated.distributed COMMAND ${MPIEXEC_EXECUTABLE} -n 3 ${program}
                 WITH FERRY_TEST_DEVICE=cuda:0 FERRY_CUDA_PLUGIN=$<TARGET_FILE:ferry_emulated_cuda>
                      FERRY_NCCL_PLUGIN=$<TARGET_FILE:ferry_emulated_nccl>)
endif()
