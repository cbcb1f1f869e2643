find_path(PROTOZERO_INCLUDE_DIR protozero/pbf_writer.hpp REQUIRED)
find_path(ZSTD_INCLUDE_DIR zstd.h REQUIRED)
find_library(ZSTD_STATIC_LIBRARY libzstd.a REQUIRED)

# What the recorder links too, so it must not need the protobuf library.
file(GLOB sources CONFIGURE_DEPENDS *.cpp ledger/*.cpp secrets/*.cpp)
add_library(vramtrace_proto STATIC ${sources})
set_target_properties(vramtrace_proto PROPERTIES CXX_VISIBILITY_PRESET hidden)
# Replaying events is nearly all of a report's time, and -O3 takes a sixth off it.
target_compile_options(vramtrace_proto PRIVATE -O3 -ffunction-sections -fdata-sections)
target_include_directories(vramtrace_proto SYSTEM PUBLIC ${PROTOZERO_INCLUDE_DIR} ${ZSTD_INCLUDE_DIR})
target_link_libraries(vramtrace_proto PUBLIC ${ZSTD_STATIC_LIBRARY})

# The generated classes, included as "proto/trace.pb.h".
find_package(Protobuf REQUIRED)
file(GLOB schemas CONFIGURE_DEPENDS *.proto)
set(generated_dir ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated_dir})
foreach(schema ${schemas})
  get_filename_component(name ${schema} NAME_WE)
  set(outputs ${generated_dir}/proto/${name}.pb.cc ${generated_dir}/proto/${name}.pb.h)
  add_custom_command(OUTPUT ${outputs} DEPENDS ${schemas}
    COMMAND protobuf::protoc -I ${PROJECT_SOURCE_DIR} --cpp_out ${generated_dir} ${schema})
  list(APPEND generated ${outputs})
endforeach()
add_library(vramtrace_schema STATIC ${generated})
target_compile_options(vramtrace_schema PRIVATE -w -O1)
target_include_directories(vramtrace_schema SYSTEM PUBLIC ${generated_dir})
target_link_libraries(vramtrace_schema PUBLIC protobuf::libprotobuf-lite)
