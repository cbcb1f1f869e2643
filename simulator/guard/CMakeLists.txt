# Preloaded into every process of a trial of `vramtrace fit`, so it uses libc alone.
add_library(vramtrace-guard MODULE changes.cpp hooks.cpp listing.cpp view.cpp)
set_target_properties(vramtrace-guard PROPERTIES CXX_VISIBILITY_PRESET hidden)
target_compile_options(vramtrace-guard PRIVATE -fno-exceptions -fno-threadsafe-statics)
target_link_options(vramtrace-guard PRIVATE LINKER:--as-needed,-z,defs)
add_dependencies(simulator vramtrace-guard)
install(TARGETS vramtrace-guard DESTINATION ${folder})
