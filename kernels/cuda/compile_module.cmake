# Compiles one kernel module to IMAGE.ptx and IMAGE.cubin. ccache cannot do this kind of
# compilation, so results are kept under CACHE, if given, by the hash of all that they depend on.

execute_process(COMMAND ${CLANG} ${FLAGS} -E -P OUTPUT_VARIABLE source COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${CLANG} --version OUTPUT_VARIABLE version)
set(options ${FLAGS})
list(FILTER options EXCLUDE REGEX "^(-I)?/")
string(REGEX REPLACE "[ \n]+" " " source "${source}")
string(SHA256 key "${version}${PTXAS}${options}${source}")
set(cached ${CACHE}/kernels/${key})

if(CACHE AND EXISTS ${cached}.done)
  foreach(kind ptx cubin)
    file(COPY_FILE ${cached}.${kind} ${IMAGE}.${kind})
  endforeach()
  return()
endif()

execute_process(COMMAND ${CLANG} ${FLAGS} -S -o ${IMAGE}.ptx COMMAND_ERROR_IS_FATAL ANY)
execute_process(COMMAND ${PTXAS} -arch=sm_37 ${IMAGE}.ptx -o ${IMAGE}.cubin
                COMMAND_ERROR_IS_FATAL ANY)
if(CACHE)
  file(MAKE_DIRECTORY ${CACHE}/kernels)
  foreach(kind ptx cubin)
    file(COPY_FILE ${IMAGE}.${kind} ${cached}.${kind})
  endforeach()
  file(TOUCH ${cached}.done)
endif()
