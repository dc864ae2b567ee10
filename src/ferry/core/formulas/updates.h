// Optimizers. Each gives the new weight and then its new state. `clip` scales the gradient, and
// `decay` is the L2 penalty.
#pragma once

#include <ferry/core/formulas/elementwise.h>

namespace ferry::formula {

struct Update : Real {};
struct SgdUpdate : Update {
  FERRY_FORMULA of(V w, V g, V clip, V decay, V lr) { return w - lr * (clip * g + decay * w); }
};
struct MomentumUpdate : Update {
  FERRY_FORMULA of(V w, V g, V velocity, V clip, V decay, V lr, V momentum, V nesterov) {
    g = clip * g + decay * w;
    velocity = momentum * velocity + g;
    return std::array{w - lr * Where::of(nesterov, g + momentum * velocity, velocity), velocity};
  }
};
/// The rates are 1 - beta. The caller folds both bias corrections into `lr` and `eps`. AdamW's
/// decoupled decay is `shrink`.
struct AdamUpdate : Update {
  FERRY_FORMULA of(V w, V g, V m, V v, V clip, V decay, V shrink, V lr, V rate1, V rate2, V eps) {
    g = clip * g + decay * w;
    m = m + rate1 * (g - m);
    v = (1 - rate2) * v + rate2 * g * g;  // no difference is taken, since v may overflow
    return std::array{shrink * w - lr * m / (sqrt(v) + eps), m, v};
  }
};
struct RmsPropUpdate : Update {
  FERRY_FORMULA of(V w, V g, V v, V velocity, V clip, V decay, V lr, V rate, V momentum, V eps) {
    g = clip * g + decay * w;
    v = (1 - rate) * v + rate * g * g;
    velocity = momentum * velocity + g / (sqrt(v) + eps);
    return std::array{w - lr * velocity, v, velocity};
  }
};

}  // namespace ferry::formula
