from gpu_blur.cli import main

main()
