# At install time, copies the libraries that `program` needs from `folder`. Each becomes one file
# under its soname, since a wheel holds no links. They find each other by the program's RPATH.
#
# file(GET_RUNTIME_DEPENDENCIES) would follow this system's copy of a library, whose needs differ.

function(bundle_needs_of file)
  execute_process(COMMAND ${objdump} -p ${file} OUTPUT_VARIABLE headers COMMAND_ERROR_IS_FATAL ANY)
  string(REGEX MATCHALL "NEEDED +[^\n]+" sonames "${headers}")
  list(TRANSFORM sonames REPLACE "NEEDED +" "")
  list(FILTER sonames EXCLUDE REGEX "^ld-linux|^lib(c|m|dl|rt|pthread|gcc_s)\\.so")
  foreach(soname ${sonames})
    execute_process(COMMAND ${strip} --strip-unneeded ${folder}/${soname}
                            -o $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/lib/vramtrace/${soname}
                    COMMAND_ERROR_IS_FATAL ANY)
    bundle_needs_of(${folder}/${soname})
  endforeach()
endfunction()

bundle_needs_of(${program})
