/* The built-in rules. A row gives a rule's options, state and flags. What a kind of rule needs
 * beyond that, such as Muon's matrix products, is in host/drivers/. */
#include "drivers/blocks.h"
#include "rules/rule.h"
#include "talweg_kernels.h"

/* clang-format off */
#define BETA1(value) {"beta1", TALWEG_DECAY, value, "[0, 1)", "The decay of the mean gradient"}
#define BETA2(value) {"beta2", TALWEG_DECAY, value, "[0, 1)", "The decay of the mean square"}
#define EPS(value) {"eps", TALWEG_NUMBER, value, "[0, inf)", "Keeps the denominator from 0"}
#define EPS_ROOT {"eps_root", TALWEG_NUMBER, 0, "[0, inf)", "Like eps, but inside the square root"}
#define MOMENTUM(value) \
    {"momentum", TALWEG_NUMBER, value, "[0, inf)", "The decay of the momentum"}
#define NESTEROV(value) \
    {"nesterov", TALWEG_BOOLEAN, value, NULL, "Steps along the gradient plus the next momentum"}
#define TRUST_RATIO \
    {"trust_ratio", TALWEG_BOOLEAN, true, NULL, "Adapts the rate to each tensor; often off for biases"}
#define AVERAGING \
    {"beta1", TALWEG_DECAY, 0.9, "(0, 1]", "The share of the average in the parameters"}, \
    {"weight_lr_power", TALWEG_NUMBER, 2, "[0, inf)", "Weights each step by the rate to this power"}
#define AVERAGING_SLOTS \
    {"z", TALWEG_ITERATE}, {"lr_max", TALWEG_SCALAR}, {"total_weight", TALWEG_SCALAR}
#define ORTHOGONAL_MOMENTUM \
    {"momentum", TALWEG_DECAY, 0.95, "[0, 1)", "The decay of the mean gradient"}, \
    NESTEROV(true), EPS(1e-30), \
    {"ns_steps", TALWEG_INTEGER, 5, "[0, 99]", "The number of Newton-Schulz iterations"}, \
    {"coefficients", TALWEG_CHOICE, 0, NULL, "Whether to use ns_a, ns_b and ns_c, or Polar Express", \
     "triple polar_express"}, \
    {"ns_a", TALWEG_NUMBER, 3.4445, NULL, "The linear coefficient"}, \
    {"ns_b", TALWEG_NUMBER, -4.775, NULL, "The cubic coefficient"}, \
    {"ns_c", TALWEG_NUMBER, 2.0315, NULL, "The quintic coefficient"}, \
    {"adjust_lr_fn", TALWEG_CHOICE, 0, NULL, "How the rate follows the matrix's shape", \
     "original match_rms_adamw none spectral_unclamped"}, \
    {"matrices", TALWEG_CHOICE, 0, NULL, "How to read a tensor whose rank is not 2", \
     "auto flatten stack any", TALWEG_DIVIDES_TENSORS}, \
    {"split", TALWEG_INTEGER, 1, "[1, 2e9]", \
     "Cuts each matrix between rows: into this many, or by a ratio such as 4:1:1", \
     .flags = TALWEG_DIVIDES_TENSORS | TALWEG_TAKES_RATIO}, \
    {"split_columns", TALWEG_INTEGER, 1, "[1, 2e9]", "Like split, between columns", \
     .flags = TALWEG_DIVIDES_TENSORS | TALWEG_TAKES_RATIO}

#define OPTIONS(...) (const talweg_option[]){__VA_ARGS__, {0}}
#define SLOTS(...) (const talweg_slot[]){__VA_ARGS__, {0}}

static const talweg_option sgd_options[] = {
    MOMENTUM(0),
    {"dampening", TALWEG_DECAY, 0, "[0, 1]", "The share of the gradient that momentum leaves out"},
    NESTEROV(false),
    {0},
};
static const talweg_slot sgd_slots[] = {{"momentum_buffer", TALWEG_SIGNED, "momentum"}, {0}};

static const talweg_option adam_options[] = {
    BETA1(0.9), BETA2(0.999), EPS(1e-8), EPS_ROOT,
    {"amsgrad", TALWEG_BOOLEAN, false, NULL, "Divides by the largest mean square so far"},
    {"bias_correction", TALWEG_BOOLEAN, true, NULL, "Makes up for the averages starting at 0"},
    {"eps_hat", TALWEG_BOOLEAN, false, NULL, "Adds eps before that correction, as SparseAdam does"},
    {0},
};
static const talweg_slot adam_slots[] = {
    {"exp_avg", TALWEG_SIGNED},
    {"exp_avg_sq", TALWEG_NONNEGATIVE},
    {"max_exp_avg_sq", TALWEG_NONNEGATIVE, "amsgrad"},
    {0},
};

const talweg_rule tw_builtin_rules[] = {
    {"sgd", "Gradient descent, with optional momentum", tw_source_rules_sgd, sgd_options, sgd_slots,
     .flags = TALWEG_RESTS_AT_ZERO},
    {"sgdm", "Momentum as a moving average", tw_source_rules_sgdm,
     OPTIONS(BETA1(0.9)),
     SLOTS({"exp_avg", TALWEG_SIGNED}),
     "lr=0.01"},
    {"nag", "Nesterov's method, with the gradient taken ahead", tw_source_rules_sgd, sgd_options,
     sgd_slots, "momentum=0.9 lookahead=momentum", .flags = TALWEG_RESTS_AT_ZERO},
    {"adagrad", "Rates that fall with each element's gradients so far", tw_source_rules_adagrad,
     OPTIONS({"lr_decay", TALWEG_NUMBER, 0, "[0, inf)", "Divides the rate by 1 + (t - 1) * this"},
             {"initial_accumulator_value", TALWEG_NUMBER, 0, "[0, inf)", "Where the sum starts"},
             EPS(1e-10), EPS_ROOT),
     SLOTS({"sum", TALWEG_NONNEGATIVE, NULL, "initial_accumulator_value"}),
     "lr=0.01", .flags = TALWEG_RESTS_AT_ZERO},
    {"adadelta", "Rates from the ratio of recent updates to gradients", tw_source_rules_adadelta,
     OPTIONS({"rho", TALWEG_DECAY, 0.9, "[0, 1]", "The decay of both mean squares"}, EPS(1e-6)),
     SLOTS({"square_avg", TALWEG_WIDE_NONNEGATIVE}, {"acc_delta", TALWEG_WIDE_NONNEGATIVE}),
     "lr=1"},
    {"rmsprop", "Rates from each element's recent gradients", tw_source_rules_rmsprop,
     OPTIONS({"alpha", TALWEG_DECAY, 0.99, "[0, 1]", "The decay of the mean square"},
             EPS(1e-8), EPS_ROOT, MOMENTUM(0),
             {"centered", TALWEG_BOOLEAN, false, NULL, "Divides by the standard deviation"}),
     SLOTS({"square_avg", TALWEG_NONNEGATIVE}, {"momentum_buffer", TALWEG_SIGNED, "momentum"},
           {"grad_avg", TALWEG_SIGNED, "centered"}),
     "lr=0.01"},
    {"adam", "Momentum over a running root mean square", tw_source_rules_adam, adam_options,
     adam_slots},
    {"adamw", "Adam with decoupled weight decay", tw_source_rules_adam, adam_options, adam_slots,
     "weight_decay=0.01 decoupled_weight_decay=true"},
    {"amsgrad", "Adam with rates that never rise", tw_source_rules_adam, adam_options, adam_slots,
     "amsgrad=true"},
    {"nadam", "Adam with Nesterov's momentum", tw_source_rules_nadam,
     OPTIONS(BETA1(0.9), BETA2(0.999), EPS(1e-8), EPS_ROOT,
             {"momentum_decay", TALWEG_NUMBER, 4e-3, "[0, inf)", "How fast momentum warms up"}),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE},
           {"mu_product", TALWEG_SCALAR, NULL, "1"}),
     "lr=2e-3"},
    {"adamax", "Momentum over a fading maximum", tw_source_rules_adamax,
     OPTIONS(BETA1(0.9), {"beta2", TALWEG_DECAY, 0.999, "[0, 1)", "The decay of the maximum"},
             EPS(1e-8)),
     SLOTS({"exp_avg", TALWEG_WIDE_SIGNED}, {"exp_inf", TALWEG_NONNEGATIVE}),
     "lr=2e-3"},
    {"radam", "Adam with a warm-up of its own", tw_source_rules_radam,
     OPTIONS(BETA1(0.9), BETA2(0.999), EPS(1e-8)),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE})},
    {"asgd", "Gradient descent at a falling rate, with the mean iterate", tw_source_rules_asgd,
     OPTIONS({"lambd", TALWEG_NUMBER, 1e-4, "[0, inf)", "Shrinks the weights, and slows the rate"},
             {"alpha", TALWEG_NUMBER, 0.75, "[0, inf)", "The power with which the rate falls"},
             {"t0", TALWEG_NUMBER, 1e6, "[0, inf)", "The step after which the mean starts"}),
     SLOTS({"ax", TALWEG_WEIGHTS}, {"eta", TALWEG_SCALAR, NULL, "lr"},
           {"mu", TALWEG_SCALAR, NULL, "1"}),
     "lr=0.01"},
    {"rprop", "Steps sized by the signs of full-batch gradients", tw_source_rules_rprop,
     OPTIONS({"etaminus", TALWEG_NUMBER, 0.5, "(0, 1)", "Scales a step after a change of sign"},
             {"etaplus", TALWEG_NUMBER, 1.2, "(1, inf)", "Scales a step if the sign stays"},
             {"step_size_min", TALWEG_NUMBER, 1e-6, "[0, inf)", "The smallest step"},
             {"step_size_max", TALWEG_NUMBER, 50, "(0, inf)", "The largest step"}),
     SLOTS({"prev", TALWEG_WIDE_SIGNED}, {"step_size", TALWEG_WIDE_NONNEGATIVE}),
     "lr=0.01", .flags = TALWEG_SIZES_OWN_STEPS},
    {"lion", "The sign of momentum, in half of Adam's state", tw_source_rules_lion,
     OPTIONS({"beta1", TALWEG_DECAY, 0.9, "[0, 1)", "The share of momentum in the direction"},
             {"beta2", TALWEG_DECAY, 0.99, "[0, 1)", "The decay of the mean gradient"}),
     SLOTS({"exp_avg", TALWEG_WIDE_SIGNED}),
     "lr=1e-4 decoupled_weight_decay=true"},
    {"adabelief", "Momentum over the gradient's deviation from it", tw_source_rules_adabelief,
     OPTIONS(BETA1(0.9), BETA2(0.999), EPS(1e-16),
             {"eps_root", TALWEG_NUMBER, 1e-16, "[0, inf)", "Added to the variance at each step"}),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_var", TALWEG_NONNEGATIVE}),
     "decoupled_weight_decay=true"},
    {"ademamix", "Adam with a second, slow momentum", tw_source_rules_ademamix,
     OPTIONS(BETA1(0.9), BETA2(0.999),
             {"beta3", TALWEG_DECAY, 0.9999, "[0, 1)", "The decay of the slow mean gradient"},
             {"alpha", TALWEG_NUMBER, 5, "[0, inf)", "The weight of the slow mean"},
             {"beta3_warmup", TALWEG_INTEGER, 0, "[0, 9e15]",
              "The steps in which beta3 rises from beta1"},
             {"alpha_warmup", TALWEG_INTEGER, 0, "[0, 9e15]",
              "The steps in which alpha rises from 0"},
             EPS(1e-8), EPS_ROOT),
     SLOTS({"exp_avg_fast", TALWEG_SIGNED}, {"exp_avg_slow", TALWEG_SLOW_SIGNED},
           {"exp_avg_sq", TALWEG_NONNEGATIVE}),
     "decoupled_weight_decay=true"},
    {"schedule_free_sgd", "Gradient descent whose average needs no schedule",
     tw_source_rules_schedule_free_sgd,
     OPTIONS(AVERAGING),
     SLOTS(AVERAGING_SLOTS),
     "lr=1", TALWEG_SCHEDULE_FREE},
    {"schedule_free_adamw", "AdamW whose average needs no schedule",
     tw_source_rules_schedule_free_adamw,
     OPTIONS(AVERAGING, BETA2(0.999), EPS(1e-8)),
     SLOTS(AVERAGING_SLOTS, {"exp_avg_sq", TALWEG_NONNEGATIVE}),
     "lr=2.5e-3 decoupled_weight_decay=true", TALWEG_SCHEDULE_FREE},
    {"lamb", "AdamW with a rate for each tensor, for large batches", tw_source_rules_lamb,
     OPTIONS(BETA1(0.9), BETA2(0.999), EPS(1e-6), EPS_ROOT, TRUST_RATIO),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE}),
     "decoupled_weight_decay=true", TALWEG_TENSOR_NORMS},
    {"lars", "Momentum with a rate for each tensor, for large batches", tw_source_rules_lars,
     OPTIONS(MOMENTUM(0.9), NESTEROV(false), EPS(0), TRUST_RATIO,
             {"trust_coefficient", TALWEG_NUMBER, 1e-3, "(0, inf)",
              "The share of its norm that a tensor moves at a rate of 1"},
 {"sum_of_norms", TALWEG_BOOLEAN, false, NULL, "Adds the norms of the gradient and of the decay, as the paper does"}),
     SLOTS({"momentum_buffer", TALWEG_SIGNED, "momentum"}),
     "lr=1", TALWEG_TENSOR_NORMS},
    {"adafactor", "Adaptive rates from a row and a column of state", tw_source_rules_adafactor,
     OPTIONS({"beta2_decay", TALWEG_NUMBER, -0.8, "(-inf, 0]",
              "A new square enters the mean with the weight t to this power"},
             {"eps1", TALWEG_NUMBER, 1e-30, "[0, inf)", "The least root mean square of a gradient"},
             {"eps2", TALWEG_NUMBER, 1e-3, "[0, inf)", "A floor for the weights' size"},
             {"d", TALWEG_NUMBER, 1, "[1, inf)", "Clips the update's root mean square"},
             {"relative_step", TALWEG_BOOLEAN, true, NULL, "Limits the rate to 1 / sqrt(t)"},
             {"scale_parameter", TALWEG_BOOLEAN, true, NULL,
              "Scales the rate by the weights' size"}),
     SLOTS({"variance", TALWEG_NONNEGATIVE}),
     "lr=0.01 decoupled_weight_decay=true", TALWEG_FACTORED},
    {"muon", "Orthogonal momentum, for matrices", tw_source_rules_muon,
     OPTIONS(ORTHOGONAL_MOMENTUM),
     SLOTS({"momentum_buffer", TALWEG_WIDE_SIGNED}),
     "weight_decay=0.1 decoupled_weight_decay=true", TALWEG_ORTHOGONAL},
    {"normuon", "Muon that moves all rows alike", tw_source_rules_muon,
     OPTIONS(ORTHOGONAL_MOMENTUM,
             {"beta2", TALWEG_DECAY, 0.95, "[0, 1)", "The decay of each row's mean square"},
             {"row_eps", TALWEG_NUMBER, 1e-8, "[0, inf)", "A floor for that mean square"}),
     SLOTS({"momentum_buffer", TALWEG_WIDE_SIGNED}),
     "weight_decay=0.1 decoupled_weight_decay=true", TALWEG_ORTHOGONAL},
    {"adopt", "Adam that converges at any beta2", tw_source_rules_adopt,
     OPTIONS(BETA1(0.9), BETA2(0.9999), EPS(1e-6),
             {"clip_exp", TALWEG_NUMBER, 0.25, "[0, 1]",
              "Limits a normalised gradient to t - 1 to this power", "off"}),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE})},
    {"prodigy", "Adam that finds its own rate", tw_source_rules_prodigy,
     OPTIONS(BETA1(0.9), BETA2(0.999),
             {"beta3", TALWEG_DECAY, -1, "[0, 1)",
              "The decay of the two sums; auto is the root of beta2", "auto"},
             EPS(1e-8),
             {"d0", TALWEG_NUMBER, 1e-6, "[1e-30, inf)", "Where the estimate d starts"},
             {"d_coef", TALWEG_NUMBER, 1, "(0, inf)", "Scales the estimate"},
             {"growth_rate", TALWEG_NUMBER, INFINITY, "[1, inf]",
              "The most that d is multiplied by in a step"},
             {"bias_correction", TALWEG_BOOLEAN, false, NULL,
              "Makes up for the averages starting at 0"},
             {"safeguard_warmup", TALWEG_BOOLEAN, false, NULL,
              "Keeps a warm-up's low rates from inflating d"}),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE}, {"s", TALWEG_SIGNED},
           {"p0", TALWEG_ITERATE}, {"d", TALWEG_SCALAR}, {"d_max", TALWEG_SCALAR},
           {"d_numerator", TALWEG_SCALAR}),
     "lr=1 decoupled_weight_decay=true", TALWEG_POOLED},
    {"soap", "Adam in the eigenbasis of each matrix's gradients", tw_source_rules_soap,
     OPTIONS([SOAP_BETA1] = BETA1(0.95),
             [SOAP_BETA2] = {"beta2", TALWEG_DECAY, 0.95, "[0, 1)",
                             "The decay of the mean square and of the covariances"},
             [SOAP_EPS] = EPS(1e-8),
             [SOAP_FREQUENCY] = {"precondition_frequency", TALWEG_INTEGER, 5, "[1, 1e6]",
                                 "The steps between two turns of the bases"},
             [SOAP_BLOCK_SIZE] = {"block_size", TALWEG_INTEGER, 256, "[32, 1024]",
                                  "The most rows that a basis may have",
                                  .flags = TALWEG_DIVIDES_TENSORS}),
     SLOTS({"exp_avg", TALWEG_SIGNED}, {"exp_avg_sq", TALWEG_NONNEGATIVE}),
     "lr=3e-3 weight_decay=0.01 decoupled_weight_decay=true", TALWEG_ROTATED},
    {0},
};
/* clang-format on */
