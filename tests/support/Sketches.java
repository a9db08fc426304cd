import module java.base;
import org.apache.datasketches.hll.*;

/** For each line "IMAGE VALUE ...", prints what tests/support/sketches.py calls a Verdict. */
void main() {
    for (String line; (line = IO.readln()) != null; ) {
        var words = List.of(line.split(" "));
        var loaded = HllSketch.heapify(HexFormat.of().parseHex(words.getFirst()));
        var own = new HllSketch(14, TgtHllType.HLL_8);
        words.stream().skip(1).forEach(own::update);
        var union = new HllUnion(14);
        union.update(loaded);
        union.update(own);
        var image = HexFormat.of().formatHex(own.toCompactByteArray());
        IO.println(loaded.getEstimate() + " " + union.getEstimate() + " " + image);
    }
}
