file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB hook_sources CONFIGURE_DEPENDS api/*.cpp census/*.cpp frameworks/*.cpp hooks/*.cpp)
list(REMOVE_ITEM sources ${hook_sources})

# Everything but the hooks and their census, which a unit test could not link without being hooked.
add_library(recorder_parts STATIC ${sources})
target_compile_definitions(recorder_parts PRIVATE VRAMTRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(recorder_parts PUBLIC vramtrace_proto cuda_headers Threads::Threads ${CMAKE_DL_LIBS})

add_library(recorder SHARED ${hook_sources})
target_link_libraries(recorder PRIVATE recorder_parts)
set_target_properties(recorder PROPERTIES OUTPUT_NAME vramtrace
                      LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

foreach(target recorder recorder_parts)
  set_target_properties(${target} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${target} PRIVATE -ffunction-sections -fdata-sections -fno-plt)
endforeach()

# PyTorch brings its own libstdc++, so ours is static and hidden. libgcc_s must stay shared: with a
# static one, the first exception to cross a hook aborts. Binding at load keeps the loader out of
# the hooks, and no hook may ever be unloaded.
target_link_options(recorder PRIVATE -static-libstdc++ -shared-libgcc
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map
  LINKER:--exclude-libs,ALL,--gc-sections,--as-needed,--no-undefined,--build-id,-z,now,-z,nodelete)

find_package(Python3 REQUIRED COMPONENTS Interpreter)
add_custom_command(TARGET recorder POST_BUILD VERBATIM
  COMMAND Python3::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/hide_decoys.py $<TARGET_FILE:recorder>)

# A private copy, so that the machine that runs the job need not have libunwind.
find_file(VRAMTRACE_LIBUNWIND libunwind.so.8 PATHS ${CMAKE_CXX_IMPLICIT_LINK_DIRECTORIES}
          PATH_SUFFIXES lib REQUIRED)
file(REAL_PATH ${VRAMTRACE_LIBUNWIND} libunwind)
configure_file(${libunwind} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/vramtrace/libunwind.so.8 COPYONLY)
