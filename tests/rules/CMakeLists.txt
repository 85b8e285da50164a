talweg_test(rules SOURCES rules.c recipes.c agreement.c cases.c textbook.c theory.c whole.c LARGE)

talweg_test(rules-tuning SOURCES tuning.c recipes.c ONCE SLOW)
# It needs the kernels that those two compile.
set_tests_properties(rules-tuning PROPERTIES DEPENDS "rules.cpu;rules.gpu")
add_test(NAME rules-tuning.more COMMAND test-rules-tuning)
set_tests_properties(rules-tuning.more PROPERTIES LABELS check ENVIRONMENT CK_INCLUDE_TAGS=large)

talweg_test(rules-muon SOURCES muon.c LIBRARIES Talweg::CLBlast)
if(UNIX)
  talweg_test(rules-manual SOURCES manual.c ONCE)
endif()
talweg_test(rules-matrices SOURCES matrices.c)
talweg_test(rules-prodigy SOURCES prodigy.c)
talweg_test(rules-soap SOURCES soap.c LIBRARIES plain_reference)
