// Translates standard input with the model that its argument names.
#include <ferry/models/model.h>
#include <ferry/models/translate.h>

#include <iostream>
using namespace ferry::models;

int main(int argc, char** argv) try {
  const Seq2Seq model = load_seq2seq(argc > 1 ? argv[1] : "model");
  LineReader input = LineReader::standard_input();
  translate(model, input, {}, [&model](const Translation& line) {
    std::cout << spell(model, line.hypotheses.front()) << '\n' << std::flush;
  });
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
