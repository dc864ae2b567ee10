// The arguments of the back ends' optional entries. Every array in them is contiguous.
#pragma once

#include <ferry/core/array.h>
#include <ferry/core/cell.h>

#include <vector>

namespace ferry {

/// softmax(queries keys') values, for each sequence of a batch.
struct Attend {
  Array queries;  ///< [batch, steps, width]
  Array keys;     ///< [batch, source, width]
  Array values;   ///< [batch, source, value width]
  Array padding;  ///< bool [batch, source], true to hide; may be undefined
  Array weights;  ///< result: [batch, steps, source]
  Array context;  ///< result: [batch, steps, value width]
};

/// Those of the keys and values are plain products with these, which the op adds up over all steps.
struct AttendGradients {
  Array context;
  Array weights;  ///< may be undefined
  Array scores;   ///< result
  Array queries;  ///< result
};

/// Gives each row a mean of 0 and a variance of 1, and then a weight and a bias for each column.
struct Normalization {
  Array input;         ///< [rows, width]
  Array weight, bias;  ///< [width]; may be undefined
  double eps;
  Array output;       ///< result
  Array mean, scale;  ///< results: [rows, 1]; the scale is 1 / sqrt(variance + eps)
};

/// -log softmax(logits)[id] for each row.
struct Surprisal {
  Array logits;      ///< [rows, classes]
  Array ids;         ///< int64 [rows, 1], in range
  Array normalizer;  ///< result: log(sum(exp(logits))), [rows, 1]
};

/// One step of one recurrent layer on a single sequence, with no gradient, as in writing text. A
/// product and a scan would spend longer on their arguments than on that arithmetic.
struct LoneStep {
  Cell cell;
  const Array& input;      ///< [rows, inputs]; it may be the output itself
  Index row;               ///< the one that is read
  const Array* weight_ih;  ///< null if that row is an input product already, as in Scan's gates
  const Array& weight_hh;
  const Array *bias_ih, *bias_hh;  ///< both may be null
  const Array &h, &c;              ///< [layers, hidden] or [layers, 1, hidden]; c is the LSTM's
  Index layer;                     ///< the row of those that is updated
  const Array& output;             ///< result: [1, hidden]
};

/// Recurrent layers over whole packed sequences, input products included, in one call to a vendor's
/// library. There is no dropout between them.
struct Stack {
  Cell cell = Cell::lstm;
  Index directions = 1;
  std::vector<Index> starts;  ///< as in Scan
  bool training = false;

  Array input;  ///< [rows, inputs]
  /// weight_ih, weight_hh, bias_ih and bias_hh for each layer and direction. Biases may be
  /// undefined.
  std::vector<Array> weights;
  Array initial_h, initial_c;  ///< [layers * directions, batch, hidden]; undefined for zeros

  // The back end fills these in.
  Array output{};  ///< [rows, directions * hidden]
  Array final_h{}, final_c{};
  bool tf32 = false;          ///< so that backward computes as forward did
  std::vector<Array> kept{};  ///< for backward, which may overwrite them

  static constexpr Index arrays_per_cell = 4;
};

struct StackGradients {
  Array output;
  Array final_h, final_c;  ///< undefined for zeros

  // The back end allocates these.
  Array input{}, initial_h{}, initial_c{};
  std::vector<Array> weights{};
};

}  // namespace ferry
