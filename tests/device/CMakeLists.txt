add_library(mock_gpu MODULE mock_gpu.c)
target_compile_definitions(mock_gpu PRIVATE CL_TARGET_OPENCL_VERSION=120)
target_compile_options(mock_gpu PRIVATE -Wno-unused-parameter)
target_include_directories(mock_gpu PRIVATE ${OpenCL_INCLUDE_DIRS})
foreach(file mock.icd mock/mock.icd)
  file(GENERATE OUTPUT ${vendors}${file} CONTENT "$<TARGET_FILE:mock_gpu>\n")
endforeach()

talweg_test(device SOURCES device.c ONCE)
add_dependencies(test-device mock_gpu)

# The tests of the trainer and the benchmark preload this.
add_library(unlisted_card MODULE unlisted_card.c)

talweg_test(pinning SOURCES pinning.c ONCE)

talweg_test(cards SOURCES cards.c ONCE LIBRARIES talweg_objects)
target_link_options(test-cards PRIVATE LINKER:--wrap=tw_exists,--wrap=tw_file_open)
add_dependencies(test-cards mock_gpu)
