find_package(OpenSSL 3 REQUIRED COMPONENTS Crypto)

diemux_library(diemux_api PUBLIC diemux_http diemux_json diemux_service
               PRIVATE diemux_logging diemux_work OpenSSL::Crypto spdlog::spdlog)
# The JSON library is slow to optimize.
target_compile_options(diemux_api PRIVATE -O1)
target_compile_definitions(diemux_api PRIVATE DIEMUX_VERSION="${PROJECT_VERSION}")

# The page's files become entries of an array in web/web.cpp.
find_file(DIEMUX_MARKED marked.umd.js PATHS /usr/share/javascript/marked REQUIRED)
find_file(DIEMUX_PURIFY purify.min.js PATHS /usr/share/nodejs/dompurify/dist REQUIRED)
set(entries ${CMAKE_CURRENT_BINARY_DIR}/web/web_files.inc)
function(diemux_embed name path)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  file(READ ${path} text)
  file(APPEND ${entries}.new "{\"${name}\", R\"embedded(${text})embedded\"},\n")
endfunction()
file(WRITE ${entries}.new "")
diemux_embed(marked.js ${DIEMUX_MARKED})
diemux_embed(purify.js ${DIEMUX_PURIFY})
foreach(name index.html page.css page.js common.js chat.js rig.js)
  diemux_embed(${name} ${CMAKE_CURRENT_SOURCE_DIR}/web/${name})
endforeach()
file(COPY_FILE ${entries}.new ${entries} ONLY_IF_DIFFERENT)
set_source_files_properties(web/web.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR}/web)
