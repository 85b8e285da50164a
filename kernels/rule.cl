/* The rule of a program. The host puts the real one in this file's place, and this sample lets an
 * editor check the other files. */
#pragma once

#include "rules/interface.cl"

#include "rules/adam.cl"

Pair rule_survey(vec w, vec g, State *s, Options o, Step step);
