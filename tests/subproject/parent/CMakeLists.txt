# A user's project, with settings of its own that Talweg must neither change nor suffer from.
cmake_minimum_required(VERSION 3.20)
project(Parent CXX)
enable_testing()

set(CMAKE_UNITY_BUILD ON)
add_compile_options(-ffast-math -Wall -Wconversion -Werror)
add_link_options(-ffast-math)
add_library(options INTERFACE)
target_compile_options(options INTERFACE -ffinite-math-only)
link_libraries(options)
add_compile_definitions(CL_TARGET_OPENCL_VERSION=300)

include(FetchContent)
FetchContent_Declare(Talweg SOURCE_DIR ${CHECKOUT})
FetchContent_MakeAvailable(Talweg)

add_executable(parent main.cpp)
target_link_libraries(parent PRIVATE Talweg::talweg)
add_test(NAME parent COMMAND parent)
install(TARGETS parent)

add_executable(parent-static EXCLUDE_FROM_ALL main.cpp)
target_link_libraries(parent-static PRIVATE Talweg::talweg_static)
