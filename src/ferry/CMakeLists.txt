find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)

add_library(ferry_autograd INTERFACE)
add_library(ferry::autograd ALIAS ferry_autograd)
target_include_directories(ferry_autograd INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_features(ferry_autograd INTERFACE cxx_std_20)

# Computing on arrays, with no state of its own: all that a plug-in may link.
set(array_sources array device fused kernels map_batch scan shape storage)
list(TRANSFORM array_sources REPLACE "(.+)" "${CMAKE_CURRENT_SOURCE_DIR}/core/\\1.cpp")
add_library(ferry_arrays STATIC ${array_sources})
target_link_libraries(ferry_arrays PUBLIC ferry::autograd)
ferry_warnings(ferry_arrays)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp backends/*.cpp backends/cpu/*.cpp backends/sim/*.cpp
     ops/*.cpp nn/*.cpp)
list(REMOVE_ITEM sources ${array_sources})
add_library(ferry ${sources})
add_library(ferry::ferry ALIAS ferry)
target_link_libraries(ferry PUBLIC ferry_arrays PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json
                                                        Threads::Threads ${CMAKE_DL_LIBS})
ferry_warnings(ferry)
# So that they can go into shared libraries, at no cost to inlining.
set_target_properties(ferry_arrays ferry PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_options(ferry_arrays PRIVATE -fno-semantic-interposition)
target_compile_options(ferry PRIVATE -fno-semantic-interposition)

if(FERRY_HAS_CUDA)
  add_subdirectory(backends/cuda)
  set(cuda_plugin $<TARGET_FILE:ferry_cuda>)
  # So that building any program also builds what it will load.
  add_dependencies(ferry ferry_cuda)
endif()
set_source_files_properties(backends/devices.cpp PROPERTIES
                            COMPILE_DEFINITIONS FERRY_BUILT_CUDA_PLUGIN="${cuda_plugin}")

file(GLOB kernels CONFIGURE_DEPENDS backends/cpu/*.cpp)
ferry_cpu_kernels(${kernels})
ferry_fuzzed(core/limits.cpp core/safetensors.cpp core/state.cpp)

add_subdirectory(models)
add_subdirectory(cli)
