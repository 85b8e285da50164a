# With TALWEG_FUZZ, as from ./run fuzz, libFuzzer drives the targets. Otherwise they replay seeds.
option(TALWEG_FUZZ "Link the fuzz targets with libFuzzer" OFF)

foreach(name spec formula checkpoint)
  add_executable(fuzz-${name} ${name}.c)
  target_link_libraries(fuzz-${name} PRIVATE talweg_objects)
  if(TALWEG_FUZZ)
    # Without the second, the stacks of PoCL's own leaks end too early for lsan.supp to match.
    target_link_options(fuzz-${name} PRIVATE -fsanitize=fuzzer -fsanitize-link-c++-runtime)
  else()
    target_sources(fuzz-${name} PRIVATE replay.c)
    file(GLOB seeds CONFIGURE_DEPENDS ${name}s/*)
    add_test(NAME fuzz-${name} COMMAND fuzz-${name} ${seeds})
  endif()
endforeach()
target_link_libraries(fuzz-checkpoint PRIVATE checkpoint_zoo)
