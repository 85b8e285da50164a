# Programs that use only the public headers.
add_executable(talweg-quickstart quickstart.c)
target_link_libraries(talweg-quickstart PRIVATE Talweg::talweg)

add_executable(talweg-on-device on_device.c)
target_link_libraries(talweg-on-device PRIVATE Talweg::talweg)

if(MSVC)
  talweg_leave_out("talweg-logistic and talweg-train" getopt)
  return()
endif()
find_package(ZLIB QUIET)
talweg_needs("talweg-logistic and talweg-train" ZLIB::ZLIB)

file(GLOB common CONFIGURE_DEPENDS common/*.c)
add_library(example_common STATIC ${common})
target_include_directories(example_common PUBLIC .)
target_link_libraries(example_common PUBLIC Talweg::talweg ZLIB::ZLIB m)
if(WIN32)
  target_sources(example_common INTERFACE common/utf8.rc)
endif()

add_subdirectory(logistic)
add_subdirectory(train)
