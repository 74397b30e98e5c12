"""Loads class folders of images for two epochs: python image_folder.py NAME[/FOLDER]"""

import sys

import stokefs.torch
from torch.utils.data import DataLoader
from torchvision import transforms

if __name__ == "__main__":
    transform = transforms.Compose([transforms.Resize((32, 32)), transforms.ToTensor()])
    images = stokefs.torch.ImageFolder(sys.argv[1], transform)
    sampler = stokefs.torch.PackShuffleSampler(images)  # Or leave it out, and say shuffle=True.
    loader = DataLoader(images, batch_size=64, sampler=sampler, num_workers=2)
    for epoch in range(2):
        sampler.set_epoch(epoch)
        seen = sum(len(labels) for _, labels in loader)
        print(f"epoch {epoch}: {seen} images of {len(images.classes)} classes")
