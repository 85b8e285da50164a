# A folder of drivers for the OpenCL loader: the mock, and PoCL.
add_library(mock_gpu MODULE mock_gpu.c)
target_compile_definitions(mock_gpu PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_compile_options(mock_gpu PRIVATE -Wno-unused-parameter)
target_include_directories(mock_gpu PRIVATE ${OpenCL_INCLUDE_DIRS})
set(vendors ${PROJECT_BINARY_DIR}/tests/vendors)
file(GENERATE OUTPUT ${vendors}/mock.icd CONTENT "$<TARGET_FILE:mock_gpu>\n")
if(EXISTS /etc/OpenCL/vendors/pocl.icd)
  configure_file(/etc/OpenCL/vendors/pocl.icd ${vendors}/pocl.icd COPYONLY)
endif()

talweg_test(device SOURCES device.c ONCE)
target_compile_definitions(test-device PRIVATE MOCK_VENDORS="${vendors}")
add_dependencies(test-device mock_gpu)

# The tests of the trainer and the benchmark preload this.
add_library(unlisted_card MODULE unlisted_card.c)

talweg_test(pinning SOURCES pinning.c ONCE)

talweg_test(cards SOURCES cards.c ONCE LIBRARIES talweg_objects)
target_compile_definitions(test-cards PRIVATE MOCK_VENDORS="${vendors}")
target_link_options(test-cards PRIVATE LINKER:--wrap=tw_exists,--wrap=tw_file_open)
add_dependencies(test-cards mock_gpu)
