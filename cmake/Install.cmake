# The installed tree, which may be moved: the program finds lib/ from its own path. So the folder is
# always lib, never lib64. The simulator and the doctor's probes have their rules beside their sources.

set(VRAMTRACE_BUNDLE_FROM "" CACHE PATH "Install the program's shared libraries too, from this folder")
set(VRAMTRACE_LICENSES "" CACHE PATH "A folder with the licences of those libraries")

install(TARGETS vramtrace DESTINATION bin)
install(TARGETS recorder DESTINATION lib)
install(PROGRAMS ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/vramtrace/libunwind.so.8 DESTINATION lib/vramtrace)
install(FILES include/vramtrace.h DESTINATION include)
install(FILES LICENSE NOTICE DESTINATION share/doc/vramtrace)
if(VRAMTRACE_LICENSES)
  install(DIRECTORY ${VRAMTRACE_LICENSES}/ DESTINATION share/doc/vramtrace/licenses)
endif()

if(VRAMTRACE_BUNDLE_FROM)
  # An RPATH, unlike a RUNPATH, beats the LD_LIBRARY_PATH of a cluster's modules.
  set_target_properties(vramtrace PROPERTIES INSTALL_RPATH $ORIGIN/../lib/vramtrace)
  target_link_options(vramtrace PRIVATE LINKER:--disable-new-dtags)
  install(CODE "set(program $<TARGET_FILE:vramtrace>)
                set(folder ${VRAMTRACE_BUNDLE_FROM})
                set(objdump ${CMAKE_OBJDUMP})
                set(strip ${CMAKE_STRIP})")
  install(SCRIPT cmake/BundleLibraries.cmake)
else()
  set_target_properties(vramtrace PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
endif()

set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME vramtrace-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_RESOURCE_FILE_LICENSE ${PROJECT_SOURCE_DIR}/LICENSE)
include(CPack)
