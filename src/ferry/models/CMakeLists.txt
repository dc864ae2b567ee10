find_package(fmt 8 REQUIRED)
find_package(Iconv REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)
find_path(UTF8PROC_INCLUDE_DIR utf8proc.h REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ferry_models ${sources})
add_library(ferry::models ALIAS ferry_models)
target_include_directories(ferry_models PRIVATE ${UTF8PROC_INCLUDE_DIR})
target_link_libraries(ferry_models PUBLIC ferry::ferry
                                   PRIVATE fmt::fmt Iconv::Iconv nlohmann_json::nlohmann_json
                                           ${UTF8PROC_LIBRARY})
ferry_warnings(ferry_models)
