add_library(discrete_card SHARED memory.c timing.c ../layer/entry.c)
set_target_properties(discrete_card PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_include_directories(discrete_card PRIVATE ..)
target_compile_definitions(discrete_card PRIVATE CARD_PATH="$<TARGET_FILE:discrete_card>")
target_link_libraries(discrete_card PRIVATE Threads::Threads)

talweg_test(discrete SOURCES mistakes.c promises.c ONCE LIBRARIES discrete_card)
set_tests_properties(discrete PROPERTIES DISABLED ${loader_lacks_layers})
