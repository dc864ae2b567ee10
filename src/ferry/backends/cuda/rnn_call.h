// cuDNN's recurrent API with names on its arguments, of which it has up to 21.
#pragma once

#include <ferry/backends/cuda/status.h>
#include <ferry/core/cell.h>

#include <compare>
#include <memory>
#include <vector>

namespace ferry::cuda {

struct RnnConfig {
  Cell cell = Cell::lstm;
  int inputs = 0;
  int hidden = 0;
  int layers = 1;
  int directions = 1;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  cudnnMathType_t math = CUDNN_FMA_MATH;  ///< cuDNN's "default" allows TF32
  cudnnRNNAlgo_t algorithm = CUDNN_RNN_ALGO_STANDARD;
  /// [time, batch, width] with lengths in any order, rather than packed rows.
  bool padded = false;

  friend auto operator<=>(const RnnConfig&, const RnnConfig&) = default;
};

inline constexpr int longest_rnn_sequence = 65'535;
/// The hidden size up to which PERSIST_STATIC_SMALL_H runs every cell, forward and backward. It
/// also needs equal lengths, and has no float64.
inline constexpr int widest_persistent_rnn = 128;

/// Device memory for the calls. A null state or state gradient stands for zeros, or is not written.
struct RnnBuffers {
  struct Sized {
    void* data = nullptr;
    std::size_t bytes = 0;
  };

  void *x = nullptr, *y = nullptr;
  void *hx = nullptr, *cx = nullptr;  ///< the initial state
  void *hy = nullptr, *cy = nullptr;  ///< the final state
  Sized weights{}, work{}, reserve{};

  void *dx = nullptr, *dy = nullptr;
  void *dhx = nullptr, *dcx = nullptr, *dhy = nullptr, *dcy = nullptr;
  void* dweights = nullptr;  ///< added to, so zero it first
};

/// The descriptors for one batch, and the calls that take them.
class RnnCall {
 public:
  /// With a null handle, which needs no GPU, it only has cuDNN validate the descriptors.
  RnnCall(cudnnHandle_t handle, const RnnConfig& config, int steps,
          const std::vector<int>& lengths);

  std::size_t weight_bytes() const;
  /// Where in the weight space weight_ih, weight_hh, bias_ih and bias_hh of each layer and
  /// direction start, in bytes. Throws unless each is one block in PyTorch's layout.
  std::vector<std::size_t> weight_offsets(const RnnBuffers::Sized& weights) const;
  /// The bytes of the work space and of the reserve, which may be larger for a smaller batch.
  std::pair<std::size_t, std::size_t> scratch_bytes(bool training) const;

  void forward(const RnnBuffers& buffers, bool training) const;
  /// It overwrites the reserve.
  void backward(const RnnBuffers& buffers) const;

 private:
  template <class Handle>
  using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cudnnStatus_t (*)(Handle)>;

  template <class Handle>
  static Owned<Handle> make(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle));

  cudnnTensorDescriptor_t cell_state() const {
    return config_.cell == Cell::lstm ? state_.get() : nullptr;
  }

  cudnnHandle_t handle_;
  RnnConfig config_;
  Owned<cudnnDropoutDescriptor_t> dropout_;
  Owned<cudnnRNNDescriptor_t> rnn_;
  Owned<cudnnRNNDataDescriptor_t> x_, y_;
  Owned<cudnnTensorDescriptor_t> state_;
};

}  // namespace ferry::cuda
