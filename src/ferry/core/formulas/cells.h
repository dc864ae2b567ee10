// Recurrent cells, in PyTorch's gate order. They take gates before their activations and give them
// back activated; their gradients do the reverse.
#pragma once

#include <ferry/core/formulas/elementwise.h>

namespace ferry::formula {

/// Gives {i, f, g, o, c, h}.
struct LstmCell : Real {
  FERRY_FORMULA of(V i, V f, V g, V o, V c) {
    i = sigmoid(i), f = sigmoid(f), g = tanh(g), o = sigmoid(o);
    c = f * c + i * g;
    return std::array{i, f, g, o, c, o * tanh(c)};
  }
};
/// Gives the gradients of {i, f, g, o, c_before}.
struct LstmCellGradient : Real {
  FERRY_FORMULA of(V dh, V dc, V i, V f, V g, V o, V c_before) {
    const V squashed = tanh(f * c_before + i * g);
    dc = dc + dh * o * Tanh::slope_from(squashed);
    return std::array{dc * g * Sigmoid::slope_from(i), dc * c_before * Sigmoid::slope_from(f),
                      dc * i * Tanh::slope_from(g), dh * squashed * Sigmoid::slope_from(o), dc * f};
  }
};
/// From the blocks of the input product and of the recurrent product, gives {r, z, n, h}.
struct GruCell : Real {
  FERRY_FORMULA of(V r, V z, V n, V hr, V hz, V hn, V h) {
    r = sigmoid(r + hr), z = sigmoid(z + hz), n = tanh(n + r * hn);
    return std::array{r, z, n, n + z * (h - n)};
  }
};
/// Gives the gradients of {r, z, n, hn}, and the part of h_before's that bypasses the product.
struct GruCellGradient : Real {
  FERRY_FORMULA of(V dh, V r, V z, V n, V hn, V h_before) {
    const V dn = dh * (1 - z) * Tanh::slope_from(n);
    return std::array{dn * hn * Sigmoid::slope_from(r),
                      dh * (h_before - n) * Sigmoid::slope_from(z), dn, dn * r, dh * z};
  }
};

}  // namespace ferry::formula
