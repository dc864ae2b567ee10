find_package(CLI11 2.1 REQUIRED)
find_package(fmt 8 REQUIRED)

add_executable(ferry_cli commands.cpp main.cpp progress.cpp)
set_target_properties(ferry_cli PROPERTIES OUTPUT_NAME ferry)
target_compile_definitions(ferry_cli PRIVATE FERRY_VERSION="${PROJECT_VERSION}")
target_link_libraries(ferry_cli PRIVATE ferry::models CLI11::CLI11 fmt::fmt)
ferry_warnings(ferry_cli)
