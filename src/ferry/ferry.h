// The whole framework. The bundled models are apart, in <ferry/models/...>.
#pragma once

#include <ferry/core/error.h>
#include <ferry/core/state.h>
#include <ferry/core/to.h>
#include <ferry/distributed/data_parallel.h>
#include <ferry/nn/attention.h>
#include <ferry/nn/average.h>
#include <ferry/nn/clip.h>
#include <ferry/nn/device_check.h>
#include <ferry/nn/layers.h>
#include <ferry/nn/loss.h>
#include <ferry/nn/minibatch.h>
#include <ferry/nn/optimizer.h>
#include <ferry/nn/recurrent.h>
#include <ferry/nn/snapshot.h>
#include <ferry/ops/attention.h>
#include <ferry/ops/create.h>
#include <ferry/ops/custom.h>
#include <ferry/ops/elementwise.h>
#include <ferry/ops/index.h>
#include <ferry/ops/matmul.h>
#include <ferry/ops/normalize.h>
#include <ferry/ops/random.h>
#include <ferry/ops/reduce.h>
#include <ferry/ops/sequence.h>
#include <ferry/ops/shape.h>
#include <ferry/ops/softmax.h>

#include <cmath>  // INFINITY, for masks
