file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.c)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/*.cl
     ${PROJECT_SOURCE_DIR}/kernels/*.h)

add_library(talweg_objects OBJECT ${sources})
talweg_embed(talweg_objects talweg_kernels tw_source_ ${PROJECT_SOURCE_DIR}/kernels ${kernels})
set_target_properties(talweg_objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                C_VISIBILITY_PRESET hidden)
target_compile_definitions(talweg_objects PRIVATE TW_VERSION="${PROJECT_VERSION}")
target_include_directories(talweg_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .
                                                 ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(talweg_objects PUBLIC OpenCL::OpenCL Threads::Threads PkgConfig::CLBlast
                                            PkgConfig::Jansson PkgConfig::xxHash m)

add_library(talweg SHARED)
add_library(Talweg::talweg ALIAS talweg)
set_target_properties(talweg PROPERTIES VERSION ${PROJECT_VERSION}
                                        SOVERSION ${PROJECT_VERSION_MAJOR})
target_include_directories(talweg PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(talweg PUBLIC OpenCL::OpenCL PRIVATE talweg_objects)
