#pragma once

#include <cstdint>

namespace ferry {

/// The kind of a recurrent layer. The plain RNN uses tanh.
enum class Cell : std::uint8_t { lstm, gru, rnn };

/// How many blocks of `hidden` rows its weights have.
constexpr int gate_count(Cell cell) { return cell == Cell::lstm ? 4 : cell == Cell::gru ? 3 : 1; }

}  // namespace ferry
