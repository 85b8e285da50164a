# talweg_embed(TARGET NAME PREFIX ROOT FILE...) compiles kernel files into TARGET as C strings,
# declared in NAME.h. ROOT/step/update.cl becomes PREFIXstep_update, and PREFIXfiles lists each
# path beside its text.
if(NOT CMAKE_SCRIPT_MODE_FILE)
  function(talweg_embed target name prefix root)
    set(stem ${CMAKE_CURRENT_BINARY_DIR}/embedded/${name})
    # Whole paths could outgrow a command line on Windows.
    string(REPLACE ${root}/ "" names "${ARGN}")
    add_custom_command(
      OUTPUT ${stem}.c ${stem}.h
      COMMAND ${CMAKE_COMMAND} -DSTEM=${stem} -DPREFIX=${prefix} -DROOT=${root} "-DFILES=${names}"
              -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
      COMMENT "Embedding ${name}"
      VERBATIM)
    target_sources(${target} PRIVATE ${stem}.c ${stem}.h)
    target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
  endfunction()
  return()
endif()

set(declarations "")
set(definitions "")
foreach(name IN LISTS FILES)
  string(REGEX REPLACE "\\.[a-z]+$" "" symbol ${name})
  string(MAKE_C_IDENTIFIER ${PREFIX}${symbol} symbol)
  # The #line makes the device's compiler name this file in its messages.
  string(HEX "#line 1 \"${name}\"\n" heading)
  file(READ ${ROOT}/${name} bytes HEX)
  string(REGEX REPLACE "(..)" "'\\\\x\\1'," bytes "${heading}${bytes}")
  string(APPEND declarations "extern const char ${symbol}[];\n")
  string(APPEND definitions "const char ${symbol}[] = {${bytes}0};\n")
  string(APPEND rows "{\"${name}\", ${symbol}},\n")
endforeach()
list(LENGTH FILES count)
string(APPEND declarations "extern const char *const ${PREFIX}files[${count}][2];\n")
string(APPEND definitions "const char *const ${PREFIX}files[${count}][2] = {\n${rows}};\n")
file(WRITE ${STEM}.c "${definitions}")
file(CONFIGURE OUTPUT ${STEM}.h CONTENT "${declarations}")
