find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)

add_library(ferry_autograd INTERFACE)
add_library(ferry::autograd ALIAS ferry_autograd)
set_target_properties(ferry_autograd PROPERTIES EXPORT_NAME autograd)
target_include_directories(ferry_autograd INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_compile_features(ferry_autograd INTERFACE cxx_std_23)
if(FERRY_INSTALL)
  install(TARGETS ferry_autograd EXPORT ferry INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
endif()

# Computing on arrays, with no state of its own: all that a plug-in may link.
set(array_sources array device error fused kernels map_batch scan shape storage)
list(TRANSFORM array_sources REPLACE "(.+)" "${CMAKE_CURRENT_SOURCE_DIR}/core/\\1.cpp")
add_library(ferry_array_objects OBJECT ${array_sources})
target_link_libraries(ferry_array_objects PUBLIC ferry::autograd)
ferry_objects(ferry_array_objects)
add_library(ferry_arrays STATIC EXCLUDE_FROM_ALL)
target_link_libraries(ferry_arrays PUBLIC ferry_array_objects)

file(GLOB sources CONFIGURE_DEPENDS core/*.cpp backends/*.cpp backends/cpu/*.cpp backends/sim/*.cpp
     ops/*.cpp nn/*.cpp)
list(REMOVE_ITEM sources ${array_sources})
ferry_library(ferry ferry ${sources} $<TARGET_OBJECTS:ferry_array_objects>)
target_link_libraries(ferry PUBLIC ferry::autograd PRIVATE -pthread ${CMAKE_DL_LIBS}
                                   $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
file(GLOB kernels CONFIGURE_DEPENDS backends/cpu/simd/*.cpp)
ferry_add_cpu_kernels(ferry ${kernels})
ferry_hot_when_sanitized(${kernels} ${array_sources} backends/sim/backend.cpp)
ferry_cold(core/migration.cpp core/safetensors.cpp core/state.cpp nn/device_check.cpp)
ferry_fuzzed(core/encodings.cpp core/limits.cpp core/safetensors.cpp core/state.cpp)

if(FERRY_HAS_CUDA)
  add_subdirectory(backends/cuda)
endif()
set_source_files_properties(backends/devices.cpp PROPERTIES
                            COMPILE_DEFINITIONS FERRY_HAS_CUDA=$<BOOL:${FERRY_HAS_CUDA}>)

add_subdirectory(distributed)

if(FERRY_MODELS)
  add_subdirectory(models)
  if(FERRY_COMMAND)
    add_subdirectory(cli)
  endif()
endif()
