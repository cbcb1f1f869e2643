find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_library(DW_LIBRARY dw REQUIRED)
find_library(ELF_LIBRARY elf REQUIRED)
find_library(UTF8PROC_LIBRARY utf8proc REQUIRED)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/cli/(main\\.cpp$|doctor/probes/)")
add_library(vramtrace_analyzer STATIC ${sources})
target_link_libraries(vramtrace_analyzer
  PUBLIC vramtrace_proto fmt::fmt
  PRIVATE vramtrace_schema nlohmann_json::nlohmann_json ${DW_LIBRARY} ${ELF_LIBRARY} Threads::Threads
          ZLIB::ZLIB ${UTF8PROC_LIBRARY})
# Events pass through proto/ only, so the analyzer's own code may as well compile quickly.
target_compile_options(vramtrace_analyzer PRIVATE $<$<CONFIG:Release>:-O1>)

set(html ${CMAKE_CURRENT_SOURCE_DIR}/reports/html)
file(GLOB page CONFIGURE_DEPENDS ${html}/page/*)
add_custom_command(OUTPUT html_assets.cpp DEPENDS ${page} ${html}/embed.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DPAGE=${html}/page -DOUTPUT=html_assets.cpp -P ${html}/embed.cmake)
target_sources(vramtrace_analyzer PRIVATE html_assets.cpp)

add_executable(vramtrace cli/main.cpp)
target_compile_definitions(vramtrace PRIVATE VRAMTRACE_VERSION="${PROJECT_VERSION}")
target_compile_options(vramtrace PRIVATE -O0)
target_link_libraries(vramtrace PRIVATE vramtrace_analyzer CLI11::CLI11)

file(GLOB_RECURSE code CONFIGURE_DEPENDS *.cpp *.h)
add_custom_command(OUTPUT layers.checked DEPENDS ${code} check_layers.cmake VERBATIM
  COMMAND ${CMAKE_COMMAND} -DROOT=${CMAKE_CURRENT_SOURCE_DIR} -P ${CMAKE_CURRENT_SOURCE_DIR}/check_layers.cmake
  COMMAND ${CMAKE_COMMAND} -E touch layers.checked)
add_custom_target(analyzer_layers DEPENDS layers.checked)
add_dependencies(vramtrace analyzer_layers)

add_subdirectory(cli/doctor/probes)
