# Compiles and runs the C++ of the README and of docs/. A page's blocks are the statements of one
# function, in order, and each sees the names of those before it. Their #include lines are moved to
# the top, where <ferry/ferry.h> and `using namespace ferry` already are. The exceptions:
#
#   a block with `int main(`   is a program of its own, and sees nothing else
#   ```cpp file-scope          goes outside any function, for templates and functions
#   ```cpp no-run              is only compiled; after statements, so is the rest of the page
#   <!-- cpp ... -->           is a block that readers do not see, to set the scene or check a result
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md ${PROJECT_SOURCE_DIR}/docs/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})

# Builds `code` as the program docs-NAME. The ending .cc keeps the linter off it.
function(ferry_docs_program name code)
  file(CONFIGURE OUTPUT ${name}.cc CONTENT "@code@" @ONLY)
  add_executable(docs-${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cc)
  target_link_libraries(docs-${name} PRIVATE ferry::models)
  ferry_warnings(docs-${name})
  target_compile_options(docs-${name} PRIVATE -O0 -Wno-unused)
endfunction()

# Tests run in an empty folder, since pages write files.
function(ferry_docs_test name program)
  add_test(NAME docs.${name}
           COMMAND sh -c [[rm -rf "$0" && mkdir "$0" && cd "$0" && exec "$@"]] ${name}.files
                   $<TARGET_FILE:docs-${program}> ${ARGN})
endfunction()

foreach(part includes file_scope functions)
  set(${part} "")
endforeach()
foreach(page IN LISTS pages)
  cmake_path(GET page STEM name)
  file(READ ${page} rest)
  set(line 1)
  set(statements "")
  set(closing "")
  while(rest MATCHES "(```|<!-- )cpp([^\n]*)\n")
    set(opening "${CMAKE_MATCH_0}")
    string(STRIP "${CMAKE_MATCH_2}" kind)
    string(REPLACE "<!-- " "-->" end_mark "${CMAKE_MATCH_1}")
    string(FIND "${rest}" "${opening}" start)
    string(LENGTH "${opening}" length)
    math(EXPR start "${start} + ${length}")
    string(SUBSTRING "${rest}" 0 ${start} passed)
    string(SUBSTRING "${rest}" ${start} -1 rest)
    string(REGEX REPLACE "[^\n]" "" passed "${passed}")
    string(LENGTH "${passed}" length)
    math(EXPR line "${line} + ${length}")
    string(FIND "${rest}" "${end_mark}" length)
    if(length EQUAL -1 OR NOT kind MATCHES "^(file-scope|no-run)?$")
      message(FATAL_ERROR "${page}:${line}: this block has no end, or the unknown mark '${kind}'")
    endif()
    string(SUBSTRING "${rest}" 0 ${length} code)
    string(PREPEND code "#line ${line} \"${page}\"\n")

    if(code MATCHES "int main\\(")
      ferry_docs_program(${name}-${line} "${code}")
      if(NOT kind STREQUAL no-run)
        ferry_docs_test(${name}-${line} ${name}-${line})
      endif()
      continue()
    endif()
    string(REGEX MATCHALL "#include [^\n]*\n" found "${code}")
    string(APPEND includes ${found})
    string(REGEX REPLACE "#include [^\n]*" "" code "${code}")
    if(kind STREQUAL file-scope)
      string(APPEND file_scope "${code}")
      continue()
    elseif(kind STREQUAL no-run)
      string(APPEND statements "return;\n")
    elseif(statements STREQUAL "")
      ferry_docs_test(${name} pages ${name})
    endif()
    string(APPEND statements "{\n${code}")
    string(APPEND closing "}")
  endwhile()
  string(APPEND functions "{\"${name}\", [] {\n${statements}${closing}}},\n")
endforeach()

ferry_docs_program(pages "#include <ferry/ferry.h>
#include <iostream>
${includes}using namespace ferry;
${file_scope}
const std::map<std::string, void (*)()> pages{
${functions}};
int main(int, char** argv) {
  manual_seed(1);
  pages.at(argv[1])();
}
")

add_test(NAME docs.links COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_SOURCE_DIR}/links.cmake)
