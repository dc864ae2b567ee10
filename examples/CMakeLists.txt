# This folder also builds by itself, on an installed ferry.
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  cmake_minimum_required(VERSION 4.4)
  project(ferry_examples CXX)
  find_package(ferry 0.2 REQUIRED)
  enable_testing()
endif()

# Each example exits with 1 unless its result is right, and so is its own test.
set(examples tensors classifier custom_op char_rnn vis_lstm transformer distributed backend
             pytorch_weights)
if(TARGET ferry::models)
  list(APPEND examples server)
endif()
foreach(name IN LISTS examples)
  string(REPLACE _ - program example-${name})
  add_executable(${program} ${name}.cpp)
  target_link_libraries(${program} PRIVATE ferry::ferry)
  if(COMMAND ferry_warnings)
    ferry_warnings(${program})
  endif()
  # Their time goes to the library's kernels, so optimizing them only makes the build longer.
  target_compile_options(${program} PRIVATE -O0)
  if(NOT name MATCHES "backend|pytorch_weights")
    foreach(device cpu sim)
      add_test(NAME ${program}.${device} COMMAND ${program} ${device})
    endforeach()
  endif()
endforeach()

if(TARGET ferry::models)
  find_package(Threads REQUIRED)
  target_link_libraries(example-server PRIVATE ferry::models Threads::Threads)
endif()
add_test(NAME example-backend COMMAND example-backend)
add_test(NAME example-pytorch-weights
         COMMAND example-pytorch-weights ${CMAKE_CURRENT_SOURCE_DIR}/pytorch_weights.safetensors
                 to_pytorch.safetensors)
