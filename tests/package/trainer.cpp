// Trains a translator with subwords into the folder "model".
#include <ferry/models/recipe.h>
using namespace ferry::models;

int main() {
  Pairs pairs;
  for (int i = 0; i < 20; ++i) {
    pairs.add("der Hund läuft", "the dog runs");
    pairs.add("die Katze schläft", "the cat sleeps");
  }
  const Job job = prepare(
      {.preset = "reference", .embed = 16, .hidden = 16, .lr = 0.02, .steps = 100, .subwords = 40},
      pairs, pairs);
  train(*job.task, job.options, {.folder = "model", .save_every = 100});
}
