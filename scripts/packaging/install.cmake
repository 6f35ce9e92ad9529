# What `cmake --install` puts under its prefix. scripts/package makes the .deb of the same files.

include(GNUInstallDirs)
set(packaging ${CMAKE_CURRENT_LIST_DIR})
set(shared ${CMAKE_INSTALL_DATADIR}/diemux)

install(TARGETS diemux barswap)
install(FILES barswap/barswap.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/barswap)

# The bring-up keeps the tree's shape, by which it finds its parts and the module's source.
install(PROGRAMS scripts/bring-up DESTINATION ${shared}/scripts)
install(FILES scripts/lib/common.sh DESTINATION ${shared}/scripts/lib)
install(DIRECTORY scripts/lib/bring-up DESTINATION ${shared}/scripts/lib)
install(DIRECTORY barswap/module DESTINATION ${shared}/barswap
        FILES_MATCHING REGEX "(\\.[ch]|Kbuild|dkms\\.conf)$")
file(CREATE_LINK ../${shared}/scripts/bring-up ${PROJECT_BINARY_DIR}/diemux-bring-up SYMBOLIC)
install(FILES ${PROJECT_BINARY_DIR}/diemux-bring-up TYPE SBIN)

install(PROGRAMS ${packaging}/diemux-late-start TYPE SBIN)
install(FILES ${packaging}/diemux.service ${packaging}/diemux-late.service
              ${packaging}/diemux-late.timer DESTINATION lib/systemd/system)
install(FILES ${packaging}/sysusers.conf DESTINATION lib/sysusers.d RENAME diemux.conf)
install(FILES ${packaging}/diemux.toml DESTINATION ${shared})
install(FILES ${packaging}/completion.sh
        DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME diemux)

install(DIRECTORY docs/ TYPE DOC)
install(FILES LICENSE TYPE DOC RENAME copyright)

install(CODE "
  set(folder \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_MANDIR}/man1\")
  file(MAKE_DIRECTORY \"\${folder}\")
  execute_process(COMMAND python3 \"${packaging}/man_page.py\" \"$<TARGET_FILE:diemux>\"
                  OUTPUT_FILE \"\${folder}/diemux.1\" COMMAND_ERROR_IS_FATAL ANY)
  list(APPEND CMAKE_INSTALL_MANIFEST_FILES
       \"\${CMAKE_INSTALL_PREFIX}/${CMAKE_INSTALL_MANDIR}/man1/diemux.1\")")
