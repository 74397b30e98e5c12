# What cmake --install puts under its prefix. All of it can be moved to another prefix afterwards.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

install(TARGETS stokefs)
install(TARGETS libstokefs EXPORT StokeFS INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES fs/api/stokefs.h TYPE INCLUDE)

set(package ${CMAKE_INSTALL_LIBDIR}/cmake/StokeFS)
install(EXPORT StokeFS NAMESPACE StokeFS:: FILE StokeFSConfig.cmake DESTINATION ${package})
write_basic_package_version_file(StokeFSConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/StokeFSConfigVersion.cmake DESTINATION ${package})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT stokefs.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@to_headers@

Name: stokefs
Description: Batched reads of a StokeFS dataset's samples, with no mount
Version: @PROJECT_VERSION@
Libs: -L${libdir} -lstokefs
Cflags: -I${includedir}
]])
install(FILES ${PROJECT_BINARY_DIR}/stokefs.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
