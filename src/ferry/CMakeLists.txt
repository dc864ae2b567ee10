find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.10 REQUIRED)
find_package(Threads REQUIRED)

add_library(ferry_autograd INTERFACE)
add_library(ferry::autograd ALIAS ferry_autograd)
target_include_directories(ferry_autograd INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_features(ferry_autograd INTERFACE cxx_std_20)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS core/*.cpp backends/*.cpp ops/*.cpp nn/*.cpp)
add_library(ferry ${sources})
add_library(ferry::ferry ALIAS ferry)
target_link_libraries(ferry PUBLIC ferry::autograd
                            PRIVATE Eigen3::Eigen nlohmann_json::nlohmann_json Threads::Threads)
ferry_warnings(ferry)

# Only the kernels depend on the instruction set. They say where to fuse a multiply and an add, so
# that an element's value does not depend on which loop the compiler put it in. GCC's attribute and
# initialization warnings are about Eigen's packets.
file(GLOB kernels CONFIGURE_DEPENDS backends/cpu/*.cpp)
set(kernel_options -ffp-contract=off -Wno-ignored-attributes
                   $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
if(FERRY_NATIVE)
  list(APPEND kernel_options -march=native)
endif()
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS "${kernel_options}")

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/models/CMakeLists.txt)
  add_subdirectory(models)
endif()
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/cli/CMakeLists.txt)
  add_subdirectory(cli)
endif()
