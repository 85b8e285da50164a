# Debian has no CLBlast for Windows. This installs a stand-in under the same package and target names.
cmake_minimum_required(VERSION 3.20)
project(StandIn C)

find_package(OpenCL REQUIRED)
add_library(clblast SHARED clblast.c)
target_compile_definitions(clblast PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_link_libraries(clblast PRIVATE OpenCL::OpenCL)
install(TARGETS clblast EXPORT CLBlastConfig)
install(EXPORT CLBlastConfig DESTINATION lib/cmake/CLBlast)
