talweg_needs("the tests of sharding" talweg_mpi)

add_executable(mpi-test-shard shard.c step.c features.c memory.c errors.c checkpoints.c twins.c
                              ranks.c spy.c)
target_link_libraries(mpi-test-shard PRIVATE Talweg::mpi test_support)

add_executable(mpi-test-faults faults.c ranks.c ${PROJECT_SOURCE_DIR}/host/mpi/transport.c)
target_link_libraries(mpi-test-faults PRIVATE test_heap test_layer test_support MPI::MPI_C)
set_target_properties(mpi-test-shard mpi-test-faults PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                                ${PROJECT_BINARY_DIR}/tests/bin)

# A rank that hangs fails by the timeout.
function(add_job name)
  cmake_parse_arguments(PARSE_ARGV 1 job "" LABEL "COMMAND;ENVIRONMENT")
  list(TRANSFORM job_COMMAND PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ AT 0)
  add_test(NAME shard.${name} COMMAND ${job_COMMAND})
  set_tests_properties(shard.${name} PROPERTIES ENVIRONMENT "${job_ENVIRONMENT}" TIMEOUT 900
                                                LABELS "${job_LABEL}")
endfunction()

set(program $<TARGET_FILE:mpi-test-shard>)
add_job(2 COMMAND job.sh 2 ${program} ENVIRONMENT "CK_EXCLUDE_TAGS=large stage slow")
add_job(3.gpu COMMAND job.sh 3 ${program} ENVIRONMENT TALWEG_PROFILE=gpu CK_INCLUDE_TAGS=basic)
add_job(1 COMMAND job.sh 1 ${program} ENVIRONMENT CK_INCLUDE_TAGS=basic)
if(EXISTS ${TALWEG_POCL_ICD})
  set(on_pocl OCL_ICD_VENDORS=${vendors}pocl/ TALWEG_DEVICE=portable)
  add_job(devices COMMAND job.sh 3 ${program} ENVIRONMENT ${on_pocl} CK_INCLUDE_TAGS=stage
          CK_RUN_CASE=devices "POCL_DEVICES=pthread pthread")
  # The second rank has a card with its own memory, so it alone gathers through a staging buffer.
  add_job(card COMMAND job.sh 1 ${program} : -np 1 env OPENCL_LAYERS=$<TARGET_FILE:discrete_card>
                       ${program} ENVIRONMENT ${on_pocl} CK_RUN_CASE=step TALWEG_PROFILE=cpu)
  set_tests_properties(shard.card PROPERTIES DEPENDS shard.1 DISABLED ${loader_lacks_layers})
endif()
add_job(resume COMMAND resume.sh ${program})
# Every rank of a job would compile the kernels that these leave in the cache.
set_tests_properties(shard.2 shard.3.gpu shard.resume PROPERTIES DEPENDS "shard.1;step-gradient.gpu")

add_job(3 COMMAND job.sh 3 ${program} LABEL check)
add_job(5.gpu COMMAND job.sh 5 ${program} ENVIRONMENT TALWEG_PROFILE=gpu CK_INCLUDE_TAGS=basic
        LABEL check)
add_job(sweep COMMAND job.sh 3 ${program} ENVIRONMENT CK_INCLUDE_TAGS=large LABEL check)
add_job(faults COMMAND job.sh 2 $<TARGET_FILE:mpi-test-faults> ENVIRONMENT TALWEG_PROFILE=gpu
        LABEL check)
set_tests_properties(shard.faults PROPERTIES DISABLED ${loader_lacks_layers})

talweg_needs(test-shard-train talweg-train)
talweg_test(shard-train SOURCES train.c LIBRARIES train_fixture ONCE SLOW)
set_tests_properties(shard-train PROPERTIES DEPENDS clblast)
