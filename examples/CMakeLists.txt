# Programs that use only the public headers.
find_package(ZLIB REQUIRED)

file(GLOB common CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${common})
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC Talweg::talweg PkgConfig::CLBlast ZLIB::ZLIB m)

add_executable(talweg-quickstart quickstart.c)
target_link_libraries(talweg-quickstart PRIVATE Talweg::talweg)

add_executable(talweg-on-device on_device.c)
target_link_libraries(talweg-on-device PRIVATE Talweg::talweg)

add_subdirectory(logistic)
add_subdirectory(train)
