// Right code, in which each macro makes one mistake that must not compile.
#include <ferry/core/to.h>
#include <ferry/nn/layers.h>

namespace ferry::test {

struct Complete : nn::Module<Complete> {
  nn::Linear first{2, 2};
  nn::Linear second{2, 2};

 private:
  Tensor buffer_;
#ifdef FORGOTTEN_MEMBER
  FERRY_MEMBERS(first, second);
#else
  FERRY_MEMBERS(first, second, buffer_);
#endif
};

struct Empty : nn::Module<Empty> {
#ifdef FORGOTTEN_ONLY_MEMBER
  Tensor buffer;
#endif
  FERRY_MEMBERS();
};

struct Part {
  Tensor buffer;
#ifndef UNKNOWN_MEMBER
  FERRY_MEMBERS(buffer);
#endif
};

/// A range of itself, as JSON values are: going into it might never end.
struct Tree {
  const Tree* begin() const { return this; }
  const Tree* end() const { return this + 1; }
};

struct Whole : nn::Module<Whole> {
#ifdef SELF_CONTAINING_RANGE
  Tree part;
#else
  Part part;
#endif
  FERRY_MEMBERS(part);
};

#ifdef INHERITED_LIST
struct Extended : nn::Linear {
  Extended() : Linear(2, 2) {}
  Parameter scale;
};
#else
struct Extended : nn::Module<Extended> {
  nn::Linear base{2, 2};
  Parameter scale;
  FERRY_MEMBERS(base, scale);
};
#endif

void move_all(Complete& complete, Empty& empty, Whole& whole, Extended& extended, Tensor& x) {
  to(Device::sim(), complete, empty, whole, extended);
#ifdef MOVED_CONST
  to(Device::sim(), std::as_const(x));
#else
  to(Device::sim(), x);
#endif
}

nn::Linear another(nn::Linear& layer) {
#ifdef COPIED_LAYER
  return layer;
#else
  return std::move(layer);
#endif
}

Tensor constant(const std::tuple<Parameter>& weights) {
#ifdef DETACHED_PARAMETERS
  return std::get<0>(detach(weights));
#else
  return detach(std::get<0>(weights));
#endif
}

std::vector<nn::Linear> several() {
#ifdef FILLED_VECTOR
  std::vector<nn::Linear> layers(3, nn::Linear(2, 2));
#else
  std::vector<nn::Linear> layers;
  while (layers.size() < 3) layers.emplace_back(2, 2);
#endif
  return layers;
}

}  // namespace ferry::test
