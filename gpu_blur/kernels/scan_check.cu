
// Follows the Huffman codes of JPEG scans in pieces, one per thread. scan_check.py has the method.

__device__ inline bool is_marker(const unsigned char* data, long long at, long long end) {
    return at >= end || (data[at] == 0xFF && (at + 1 >= end || data[at + 1]));
}

extern "C" __global__ void follow_scans(const unsigned char* data, const long long* plans,
                                        const unsigned short* tables, const long long* pieces,
                                        int count, const long long* before, long long* after) {
    const long long piece = (long long)blockIdx.x * blockDim.x + threadIdx.x;
    if (piece >= count) return;
    const long long file = pieces[2 * piece], start = pieces[2 * piece + 1];
    const long long* plan = plans + file * PLAN_FIELDS;
    const long long* old = before + piece * RESULT_FIELDS;
    long long* result = after + piece * RESULT_FIELDS;

    // A state is the place of the next bit, the block in its MCU, and the next coefficient.
    const bool is_known = start != plan[SCAN_START] && old[EXIT - RESULT_FIELDS];
    const long long entry = is_known ? old[EXIT - RESULT_FIELDS] : start << 15;
    for (int field = 0; field < RESULT_FIELDS; ++field) result[field] = old[field];
    if (entry == old[ENTRY]) return;
    result[ENTRY] = entry;
    if (entry == FINISHED) {
        result[EXIT] = FINISHED;
        return;
    }

    const long long end = plan[FILE_END], stop = start + PIECE_BYTES;
    const int mcu_blocks = plan[BLOCKS], interval = plan[INTERVAL] * mcu_blocks;
    const int dc_tables = plan[DC_TABLES], ac_tables = plan[AC_TABLES];
    long long next = entry >> 15, state = FINISHED;
    int skipped = entry >> 12 & 7, block = entry >> 8 & 15, k = entry & 255;
    unsigned long long buffer = 0;
    unsigned stuffed = 0;  // a bit for each byte in the buffer that had a zero after it
    int bits = 0, blocks = 0, markers = 0, first_at = 0, first_number = 0;
    bool is_wrong = false;
    while (true) {
        while (bits <= 40 && !is_marker(data, next, end)) {
            const int byte = data[next];
            buffer = buffer << 8 | byte;
            stuffed = stuffed << 1 | (byte == 0xFF);
            next += 1 + (byte == 0xFF);
            bits += 8 - skipped;
            skipped = 0;
        }
        if (next >= stop) {
            const int bytes = (bits + 7) / 8;
            const long long at = next - bytes - __popc(stuffed & ((1u << bytes) - 1));
            if (at >= stop) {
                state = at << 15 | (-bits & 7) << 12 | block << 8 | k;
                break;
            }
        }
        // So few bits are left only before a marker.
        if (bits < 8 && !k && !block && !(~buffer & ((1u << bits) - 1))) {
            const int code = next + 1 < end ? data[next + 1] : 0;
            if (code >> 3 != 0xD0 >> 3) {
                is_wrong |= code != 0xD9;
                break;
            }
            if (!markers) first_at = blocks, first_number = code & 7;
            is_wrong |= !interval || blocks - first_at != (long long)markers * interval;
            is_wrong |= (code & 7) != ((first_number + markers++) & 7);
            next += 2;
            bits = 0;
            continue;
        }

        const int chosen = k ? AC + (ac_tables >> block & 1) : dc_tables >> block & 1;
        const unsigned short* table = tables + (4 * file + chosen) * TABLE_SIZE;
        const int ahead = (bits < 16 ? buffer << (16 - bits) : buffer >> (bits - 16)) & 0xFFFF;
        int index = 0;
        while (index < 16 && ahead >= table[LIMITS + index]) ++index;
        const int place = index < 16 ? (ahead >> (15 - index)) + table[OFFSETS + index] : 0;
        const int symbol = table[SYMBOLS + (place & 255)], size = symbol & 15;
        if (index == 16 || index + 1 + size > bits) {
            // From a wrong entry this is usual. Going on is how a thread falls into step.
            is_wrong = true;
            block = bits > 32 ? block : 0;
            bits = bits > 32 ? bits - 1 : 0;
            k = 0;
            continue;
        }
        bits -= index + 1 + size;
        k = !k ? 1 : size || symbol == 0xF0 ? k + (symbol >> 4) + 1 : 64;
        if (k >= 64) {
            is_wrong |= k > 64;
            k = 0;
            block = block + 1 < mcu_blocks ? block + 1 : 0;
            ++blocks;
        }
    }
    result[EXIT] = state;
    result[BLOCKS_SEEN] = blocks;
    result[MARKERS] = markers;
    result[FIRST_AT] = first_at;
    result[FIRST_NUMBER] = first_number;
    result[IS_WRONG] = is_wrong;
}
