"""A hundred thousand and a million small images: time, memory, rerun, growth, and the report."""

import re

from bench.common import (
    GPU_BLUR,
    camera_files,
    parser,
    resaved,
    scored,
    scratch_folder,
    show,
    timed,
)
from gpu_blur.benchmark.images import fill_folder


def main() -> None:
    files = resaved(camera_files(parser(__doc__).parse_args().kbd), 256)
    rows = []
    for count in (100_000, 1_000_000):
        with scratch_folder() as scratch:
            folder, out = scratch / "in", scratch / "out"
            paths = fill_folder(folder, files, count)
            first = scored(folder, out)
            again = timed(*GPU_BLUR, "score", folder, "-o", out, "--device=cpu")
            for path in paths[count // 20 :: count // 10]:
                path.with_suffix(".new.jpg").write_bytes(files[0])
            grown = timed(*GPU_BLUR, "score", folder, "-o", out, "--device=cpu")
            report = timed(*GPU_BLUR, "report", out, "-o", page := scratch / "report.html")
            parts = list(out.glob("part-*"))
            rows.append(
                {
                    "Images": f"{count:,}",
                    "First run, s": f"{first.seconds:.1f}",
                    "ms an image": f"{first.seconds / count * 1000:.3f}",
                    "Driver's peak, MB": f"{first.driver_mb:.0f}",
                    "Worker's peak, MB": f"{first.worker_mb:.0f}",
                    "Parts": len(parts),
                    "Result bytes an image": sum(part.stat().st_size for part in parts) // count,
                    "Rerun, s": f"{again.seconds:.1f} ({again.seconds / first.seconds:.1%})",
                    "Decoded after adding 10": re.search(r"Scored ([\d,]+)", grown.messages)[1],
                    "Report": f"{report.seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB",
                }
            )
    show([[name, *(row[name] for row in rows)] for name in rows[0]])


if __name__ == "__main__":
    main()
